package main

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/varflow/varflow/cmd/internal/bench"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/launcher"
)

func newBench() *cobra.Command {
	var (
		plan  bench.Plan
		cfg   collective.Config
		ranks int
	)
	cmd := &cobra.Command{
		Use:   "bench " + strings.Join(bench.Names(), "|"),
		Short: "Time a collective, and check its results",
		Long: `Time a collective over a range of sizes, and check its results. Under a launcher each process is a rank.
Without one, the ranks are goroutines.

The columns are those of nccl-tests: the size of the whole buffer, the mean time of a call on the slowest rank,
that size over that time (algbw), the traffic of one rank over that time (busbw), and the number of wrong elements.`,
		Example:   "  varflow bench allreduce -n 4\n  mpirun -n 8 varflow bench alltoall --sizes 1K,16M --dtype bfloat16",
		ValidArgs: bench.Names(),
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			plan.Collective = args[0]
			run, err := plan.Prepare(cmd.OutOrStdout())
			if err != nil {
				return err
			}
			place, err := launcher.Detect(os.Getenv)
			alone := place.Launcher == "" || (place.Size == 1 && cmd.Flags().Changed("ranks"))
			switch {
			case err != nil:
				return err
			case alone && cmp.Or(cfg.Backend, "local") == "local":
				return collective.RunLocal(cmd.Context(), ranks, run)
			case cmd.Flags().Changed("ranks"):
				return errors.New("--ranks is for the local back end: for another, give the number to the launcher")
			}
			cfg.Strict = true
			g, err := collective.Init(cmd.Context(), cfg)
			if err != nil {
				return err
			}
			err = run(cmd.Context(), g)
			return errors.Join(err, g.CloseWithError(err))
		},
	}
	flags := cmd.Flags()
	flags.IntVarP(&ranks, "ranks", "n", 2, "number of goroutines, if there is only one process")
	flags.StringVar(&cfg.Backend, "backend", "", "back end, under a launcher")
	flags.StringSliceVar(&plan.Sizes, "sizes", []string{"8", "1K", "64K", "1M", "16M", "64M"}, "sizes in bytes, with K, M or G for powers of 1024")
	flags.StringVar(&plan.DType, "dtype", "float32", "type of the elements")
	flags.StringVar(&plan.Op, "op", "sum", "sum, average, min, max or product")
	flags.BoolVar(&plan.InPlace, "in-place", false, "let dst be src, in allreduce")
	flags.IntVar(&plan.Iterations, "iterations", 0, "timed calls for each size (default: fewer as the size grows)")
	offer(cmd, "backend", append([]string{"local"}, slices.Sorted(maps.Keys(backend.Drivers()))...)...)
	offer(cmd, "dtype", bench.DTypes()...)
	offer(cmd, "op", bench.Ops()...)
	return cmd
}
