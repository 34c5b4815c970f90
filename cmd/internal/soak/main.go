package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"time"

	_ "github.com/varflow/varflow/collective/mpi"
	"github.com/varflow/varflow/internal/launch/launcher"
)

type options struct {
	length, patience time.Duration
	seed             uint64
	ranks, victim    int
}

const maxRanks = 64

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string) (o options, err error) {
	flags := flag.NewFlagSet("soak", flag.ContinueOnError)
	flags.DurationVar(&o.length, "for", 10*time.Minute, "how long to run")
	flags.DurationVar(&o.patience, "patience", time.Minute, "how long one batch of work may take before it counts as hung")
	flags.Uint64Var(&o.seed, "seed", rand.Uint64()>>32, "decides the programs and the faults, but not the timing")
	flags.IntVar(&o.ranks, "ranks", 3, "processes in the long job")
	flags.IntVar(&o.victim, "victim", -1, "under a launcher, be a short job in which this `rank` is killed")
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.length <= 0 || o.patience <= 0:
		return o, errors.New("-for and -patience must be positive")
	case o.ranks < 2 || o.ranks > maxRanks:
		return o, fmt.Errorf("-ranks is %d: want 2 to %d", o.ranks, maxRanks)
	}
	return o, nil
}

func run(ctx context.Context, args []string, out io.Writer) error {
	o, err := parseFlags(args)
	if err != nil {
		return err
	}
	place, err := launcher.Detect(os.Getenv)
	if err != nil {
		return err
	}
	if place.Size != 1 {
		return o.runRank(ctx, out)
	}
	return o.supervise(ctx, out)
}
