package benchmarks

import (
	"errors"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/varflow/varflow/benchmarks/internal/grain"
	"github.com/varflow/varflow/internal/base/printable"
)

// Compare checks and measures each scheduler on w, and writes a table: the results of [Measure] and [WakeLatency], and the
// [METG] at 80% and at 50%. No schedulers means all of [Schedulers].
func Compare(out io.Writer, w Workload, workers, n int, schedulers ...Scheduler) error {
	if len(schedulers) == 0 {
		schedulers = Schedulers()
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "%s\tns/op\tallocs/op\twake p50\twake p99\tMETG 80%%\tMETG 50%%\t\n", printable.Name(w.Name))
	for _, s := range schedulers {
		row, err := compareRow(s, w, workers, n)
		if err != nil {
			return fmt.Errorf("%s: %w", s.Name, err)
		}
		fmt.Fprintln(table, row)
	}
	return table.Flush()
}

func compareRow(s Scheduler, w Workload, workers, n int) (string, error) {
	result, err := Measure(s, w, workers, n)
	if err != nil {
		return "", err
	}
	latency, err := WakeLatency(s, workers, 200)
	if err != nil {
		return "", err
	}
	efficiencyAt, err := efficiencyMeter(s, w, workers, Work{})
	if err != nil {
		return "", err
	}
	efficiencyAt = grain.Remember(efficiencyAt)

	row := fmt.Sprintf("%s\t%.0f\t%.2f\t%v\t%v\t",
		printable.Name(s.Name), result.NsPerOp, result.AllocsPerOp, latency.P50, latency.P99)
	for _, efficiency := range []float64{grain.Efficiency, grain.TaskBenchEfficiency} {
		switch metg, err := searchMETG(efficiency, efficiencyAt); {
		case errors.Is(err, ErrNoMETG):
			row += "none\t"
		case err != nil:
			return "", err
		default:
			row += metg.Round(10*time.Nanosecond).String() + "\t"
		}
	}
	return row, nil
}
