package enginebench

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/varflow/varflow/benchmarks"
)

// Run writes a table for each subject, row by row as the results come. It returns the curves that --metg has measured.
func (b *Benchmark) Run(out io.Writer) ([]benchmarks.Curve, error) {
	var curves []benchmarks.Curve
	for i, s := range b.subjects {
		if i > 0 {
			fmt.Fprintln(out)
		}
		var err error
		if b.metg {
			curves, err = b.writeMETGs(out, s, curves)
		} else {
			err = b.writeTimes(out, s)
		}
		if err != nil {
			return nil, err
		}
	}
	return curves, nil
}

// writeHead writes the lines above a table.
func (b *Benchmark) writeHead(out io.Writer, s subject, ops string, notes ...string) {
	fmt.Fprintf(out, "# %s: %s, on %s\n", s.workload.Name, ops, counted(b.cores, "core"))
	ignoresWorkers := func(s benchmarks.Scheduler) bool { return s.Name == benchmarks.GoroutinePerOp().Name }
	if slices.ContainsFunc(b.schedulers, ignoresWorkers) {
		notes = append(notes, "goroutines uses all cores, whatever the number of workers.")
	}
	for _, note := range slices.Concat(s.notes, notes) {
		fmt.Fprintln(out, "#", note)
	}
}

// describeWork continues a description of ops.
func (b *Benchmark) describeWork() (text string) {
	if b.work.WorkingSetBytes > 0 {
		text += ", streaming through " + humanize.IBytes(uint64(b.work.WorkingSetBytes))
	}
	if b.work.Imbalance > 0 {
		text += fmt.Sprintf(", with an imbalance of %v", b.work.Imbalance)
	}
	return text
}

// writeRow gives the columns fixed widths, so that a row need not wait for the next.
func writeRow(out io.Writer, scheduler string, cells ...any) {
	var row strings.Builder
	fmt.Fprintf(&row, "%-10s", scheduler)
	for _, cell := range cells {
		fmt.Fprintf(&row, " %10v", cell)
	}
	fmt.Fprintln(out, row.String())
}

// absent stands for a result that has not been measured.
const absent = "-"

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// round keeps three digits.
func round(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
