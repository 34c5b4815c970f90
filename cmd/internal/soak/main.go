package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"time"

	_ "github.com/varflow/varflow/collective/mpi"
	"github.com/varflow/varflow/internal/launch/launcher"
)

type options struct {
	length, patience time.Duration
	seed             uint64
	ranks            int
	dir              string
	// The supervisor gives these to its processes.
	role  role
	steps int
}

// role is the kind of job that a supervised process belongs to.
type role string

const (
	longRole    role = "long"
	shortRole   role = "short"
	elasticRole role = "elastic"
)

const maxRanks = 64

func main() {
	log.SetFlags(0)
	log.SetPrefix("soak: ")
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil && !errors.Is(err, flag.ErrHelp) {
		log.Fatal(err)
	}
}

func parseFlags(args []string) (o options, err error) {
	flags := flag.NewFlagSet("soak", flag.ContinueOnError)
	flags.DurationVar(&o.length, "for", 10*time.Minute, "how long to run")
	flags.DurationVar(&o.patience, "patience", 2*time.Minute, "how long one batch of work or one regroup may take before it counts as hung")
	flags.Uint64Var(&o.seed, "seed", rand.Uint64()>>32, "decides the programs and the faults, but not the timing")
	flags.IntVar(&o.ranks, "ranks", 3, "processes in the long job")
	flags.StringVar(&o.dir, "dir", os.TempDir(), "a `folder` that all ranks share, in which the soak makes its own")
	flags.StringVar((*string)(&o.role), "role", "", "set by the supervisor: the kind of job that this process belongs to")
	flags.IntVar(&o.steps, "steps", 0, "set by the supervisor: the steps after which an elastic job finishes")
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
	if o.role != "" {
		return o.runSupervised(ctx, out)
	}
	place, err := launcher.Detect(os.Getenv)
	if err != nil {
		return err
	}
	if place.Size == 1 {
		return o.supervise(ctx, out)
	}
	if place.Rank != 0 {
		out = io.Discard
	}
	// With no supervisor, most faults cannot happen, so the counts are shown and not demanded.
	var covered coverage
	err = o.runLongRank(ctx, &reporter{send: func(e event) {
		covered.merge(e.Counts)
		fmt.Fprint(out, e.Text)
	}})
	if err == nil {
		covered.print(out)
	}
	return err
}

func (o *options) runSupervised(ctx context.Context, out io.Writer) error {
	r, orders := reportTo(out), readOrders(os.Stdin)
	switch o.role {
	case longRole:
		return o.runLongRank(ctx, r)
	case shortRole:
		return o.runShortRank(ctx, r)
	case elasticRole:
		return o.runElasticRank(ctx, r, orders)
	}
	return fmt.Errorf("-role is %q: want %s, %s or %s", o.role, longRole, shortRole, elasticRole)
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// upTo returns a random time of less than limit.
func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit)))
}
