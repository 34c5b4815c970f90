package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"

	"github.com/varflow/varflow/collective"
	_ "github.com/varflow/varflow/collective/mpi" // so that it runs under mpirun too
	"github.com/varflow/varflow/examples/internal/mnistdata"
)

type options struct {
	ranks, epochs, failStep int
	ranksGiven              bool
	sync, checkpoint        string
	data, trace             string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "mnist:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	opts, err := parseFlags(args)
	if err != nil {
		return err
	}
	j := &job{options: opts, out: log.New(out, "", 0), interrupted: ctx}
	if j.train, j.test, err = mnistdata.Load(ctx, opts.data); err != nil {
		return err
	}
	if err := j.check(); err != nil {
		return err
	}

	// Under a launcher this process is one rank. Otherwise Init gives a group of one, and the ranks are goroutines, as they
	// are if -ranks is given to the only process of a launcher.
	g, err := collective.Init(ctx, collective.Config{})
	if err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	switch {
	case g.BackendName() == "local" || (g.Size() == 1 && opts.ranksGiven && opts.ranks > 1):
		err = collective.RunLocal(ctx, opts.ranks, j.run)
	case g.Size() > batchSize || (opts.ranksGiven && opts.ranks != g.Size()):
		err = fmt.Errorf("the launcher started %d ranks: want at most %d, and no other -ranks", g.Size(), batchSize)
	default:
		err = j.run(ctx, g)
	}
	return errors.Join(err, g.CloseWithError(err))
}

func parseFlags(args []string) (o options, err error) {
	flags := flag.NewFlagSet("mnist", flag.ContinueOnError)
	flags.IntVar(&o.ranks, "ranks", 2, "number of ranks, as goroutines, if there is only one process")
	flags.IntVar(&o.epochs, "epochs", 4, "passes over the training set")
	flags.StringVar(&o.data, "data", "", "`folder` with the four IDX files, gzipped or not (default: fetch them)")
	flags.StringVar(&o.trace, "trace", "", "write rank 0's timeline to this `file`, for Perfetto, and print its summary")
	flags.StringVar(&o.sync, "sync", "horovod", "how the ranks share gradients: horovod or kvstore")
	flags.StringVar(&o.checkpoint, "checkpoint", "", "`folder` in which to save each epoch, and from which to resume")
	flags.IntVar(&o.failStep, "fail-step", -1, "make the last rank's loader fail at this `step`, counted from 0")
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.ranks < 1 || o.ranks > batchSize:
		return o, fmt.Errorf("-ranks is %d: want 1 to %d, the size of a batch", o.ranks, batchSize)
	case o.sync != "horovod" && o.sync != "kvstore":
		return o, fmt.Errorf("-sync is %q: want horovod or kvstore", o.sync)
	case o.epochs < 1:
		return o, fmt.Errorf("-epochs is %d: want at least 1", o.epochs)
	}
	flags.Visit(func(f *flag.Flag) { o.ranksGiven = o.ranksGiven || f.Name == "ranks" })
	return o, nil
}
