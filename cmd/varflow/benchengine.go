package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/varflow/varflow/benchmarks"
	"github.com/varflow/varflow/cmd/internal/enginebench"
)

func newBenchEngine() *cobra.Command {
	var (
		plan       enginebench.Plan
		curvesPath string
	)
	cmd := &cobra.Command{
		Use:   "engine WORKLOAD|TRACE...",
		Short: "Time the engine on workloads or recorded traces, over a range of workers",
		Long: `Time the engine, or other schedulers, on workloads or recorded traces, over a range of workers.

The workloads are ` + strings.Join(enginebench.WorkloadNames(), ", ") + `.
Any other argument is a trace file, whose ops keep their dependencies, lengths, priorities and pools.

"measured" is the median time of runs on this machine. "computed" is the time of a simulated scheduler that costs nothing,
with a core for each worker. So it also answers for more workers than there are cores. A speedup is over the first row.`,
		Example: `  varflow bench engine stencil --schedulers all
  varflow bench engine timeline.json --workers 1-4,16,64
  varflow bench engine fft tree --length 10us --imbalance 1
  varflow bench engine nearest --memory 256M --curves curves.csv`,
		// The default directive completes files too.
		ValidArgsFunction: cobra.FixedCompletions(enginebench.WorkloadNames(), cobra.ShellCompDirectiveDefault),
		RunE: func(cmd *cobra.Command, args []string) error {
			plan.Subjects, plan.Given = args, cmd.Flags().Changed
			if plan.Given("curves") {
				plan.METG = true
				if err := checkCurvesPath(curvesPath); err != nil {
					return err
				}
			}
			benchmark, err := plan.Prepare()
			if err != nil {
				return err
			}
			curves, err := benchmark.Run(cmd.OutOrStdout())
			if err != nil || curvesPath == "" {
				return err
			}
			return replaceFile(curvesPath, func(w io.Writer) error { return benchmarks.WriteCurves(w, curves...) })
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&plan.Workers, "workers", "w", "", "numbers and ranges, such as 1-4,8 (default: doubling up to the cores)")
	flags.StringSliceVar(&plan.Schedulers, "schedulers", []string{"varflow"}, strings.Join(enginebench.SchedulerNames(), ", "))
	flags.IntVar(&plan.Width, "width", 16, "ops in a step of fft, tree, all-to-all or nearest")
	flags.IntVar(&plan.Steps, "steps", 100, "steps of those")
	flags.IntVar(&plan.Radix, "radix", 5, "dependencies of an op of nearest")
	flags.DurationVar(&plan.Length, "length", 0, "mean time of an op, such as 10us (default: empty ops)")
	flags.StringVar(&plan.Memory, "memory", "", "make the ops stream through this much memory, such as 256M")
	flags.Float64Var(&plan.Imbalance, "imbalance", 0, "spread the ops' lengths over this many times their mean, at most 2")
	flags.IntVar(&plan.Rank, "rank", 0, "the rank of a trace to run (default: each in turn)")
	flags.IntVar(&plan.Ops, "ops", 0, "ops in a run (default: a whole trace, or up to about 200,000)")
	flags.IntVar(&plan.Runs, "runs", 3, "timed runs for each row; 0 only computes")
	flags.BoolVar(&plan.METG, "metg", false, "find the shortest ops that keep the workers 50% and 80% busy")
	flags.StringVar(&curvesPath, "curves", "", "like --metg, and write efficiency against op length to this CSV `file`")
	offer(cmd, "schedulers", enginebench.SchedulerNames()...)
	return cmd
}

// checkCurvesPath finds the usual slips now, since the file is written only after minutes of measuring.
func checkCurvesPath(path string) error {
	if info, err := os.Stat(path); path == "" || (err == nil && info.IsDir()) {
		return fmt.Errorf("--curves is %q: want the name of a file", path)
	}
	if info, err := os.Stat(filepath.Dir(path)); err != nil || !info.IsDir() {
		return fmt.Errorf("--curves is %q, whose folder does not exist", path)
	}
	return nil
}
