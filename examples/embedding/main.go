package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/varflow/varflow/collective"
	_ "github.com/varflow/varflow/collective/mpi" // so that it runs under mpirun too
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
)

type options struct {
	ranks, steps int
	ranksGiven   bool
	checkpoint   string
}

func main() {
	var opts options
	flag.IntVar(&opts.ranks, "ranks", 3, "number of ranks, as goroutines, if there is only one process")
	flag.IntVar(&opts.steps, "steps", 100, "the last step")
	flag.StringVar(&opts.checkpoint, "checkpoint", "", "`folder` in which to save, and from which to resume on any number of ranks")
	flag.Parse()
	flag.Visit(func(f *flag.Flag) { opts.ranksGiven = opts.ranksGiven || f.Name == "ranks" })
	if err := run(context.Background(), opts, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "embedding:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options, out io.Writer) error {
	rank := func(ctx context.Context, g *collective.Group) error {
		e, err := engine.New(engine.Config{})
		if err != nil {
			return err
		}
		hvd, err := horovod.New(ctx, e, g, horovod.Config{})
		if err == nil {
			err = errors.Join(train(ctx, e, g, hvd, opts, out), hvd.Close(ctx))
		}
		return cmp.Or(err, e.Close(ctx)) // which waits for the saves, and returns their errors
	}
	g, err := collective.Init(ctx, collective.Config{})
	if err != nil {
		return err
	}
	if g.BackendName() == "local" || (g.Size() == 1 && opts.ranksGiven) {
		err = collective.RunLocal(ctx, opts.ranks, rank)
	} else {
		err = rank(ctx, g)
	}
	return errors.Join(err, g.CloseWithError(err))
}
