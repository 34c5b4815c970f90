package enginebench

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/varflow/varflow/benchmarks"
)

// writeMETGs measures a curve for each scheduler and number of workers, and appends it to curves.
func (b *Benchmark) writeMETGs(out io.Writer, s subject, curves []benchmarks.Curve) ([]benchmarks.Curve, error) {
	notes := []string{"METG is the shortest op with which that share of the workers' time goes to work."}
	if s.recorded {
		s.notes = []string{"Only the graph is the trace's. All its ops are in the default pool, and none is async."}
	}
	if slices.Max(b.workers) > b.cores {
		notes = append(notes, "More workers than cores are not measured.")
	}
	b.writeHead(out, s, "ops of each length"+b.describeWork(), notes...)
	writeRow(out, "scheduler", "workers", "METG 50%", "METG 80%")

	for _, scheduler := range b.schedulers {
		for _, workers := range b.workers {
			if workers > b.cores {
				writeRow(out, scheduler.Name, workers, absent, absent)
				continue
			}
			curve, err := b.measureCurve(scheduler, s.workload, workers, b.work)
			if err != nil {
				return nil, fmt.Errorf("%s with %s: %w", scheduler.Name, counted(workers, "worker"), err)
			}
			curves = append(curves, curve)
			writeRow(out, scheduler.Name, workers, metgCell(curve, 0.5), metgCell(curve, 0.8))
		}
	}
	return curves, nil
}

// metgCell does not pass the end of a curve off as the place where it crosses.
func metgCell(curve benchmarks.Curve, efficiency float64) string {
	metg, err := curve.METGAt(efficiency)
	switch {
	case errors.Is(err, benchmarks.ErrNoMETG):
		return "none"
	case curve.Points[0].Efficiency >= efficiency:
		return "<" + metg.String()
	default:
		return round(metg).String()
	}
}
