package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/internal/testsupport/benchflags"
	"github.com/varflow/varflow/testutil/timing"
)

func newBench() *cobra.Command {
	var (
		asked benchflags.Flags
		cfg   collective.Config
		ranks int
	)
	cmd := &cobra.Command{
		Use:   "bench " + strings.Join(timing.Collectives(), "|"),
		Short: "Time a collective, and check its results",
		Long: `Time a collective over a range of sizes, and check its results. Under a launcher each process is a rank.
Without one, the ranks are goroutines.

The columns are those of nccl-tests: the size of the whole buffer, the mean time of a call on the slowest rank,
that size over that time (algbw), the traffic of one rank over that time (busbw), and the number of wrong elements.

For a plugin, a main that calls timing.Main of package testutil/timing is the same command.`,
		Example:   "  varflow bench allreduce -n 4\n  mpirun -n 8 varflow bench alltoall --sizes 1K,16M --dtype bfloat16",
		ValidArgs: timing.Collectives(),
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			plan, err := asked.Plan(args[0])
			if err != nil {
				return err
			}
			run := func(ctx context.Context, g *collective.Group) error {
				return timing.Run(ctx, g, timing.Plan(plan), cmd.OutOrStdout())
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
	flags.StringSliceVar(&asked.Sizes, "sizes", strings.Split(benchflags.DefaultSizes, ","), benchflags.SizesUsage)
	asked.Define(flags)
	offer(cmd, "backend", append([]string{"local"}, slices.Sorted(maps.Keys(backend.Drivers()))...)...)
	offer(cmd, "dtype", benchflags.DTypes()...)
	offer(cmd, "op", benchflags.Ops()...)
	cmd.AddCommand(newBenchEngine())
	return cmd
}
