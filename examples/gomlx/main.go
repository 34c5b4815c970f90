package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	_ "github.com/varflow/varflow/collective/mpi"
	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/engine"
)

type options struct {
	epochs, batch, hidden int
	data, checkpoint      string
}

func main() {
	// The end of this context asks the job to let this process go, which it does between two steps.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	if err := run(ctx, os.Args[1:], os.Stdout); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "gomlx:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string) (o options, err error) {
	flags := flag.NewFlagSet("gomlx", flag.ContinueOnError)
	flags.IntVar(&o.epochs, "epochs", 1, "passes over the training set")
	flags.IntVar(&o.batch, "batch", 128, "images in a step, over all ranks")
	flags.IntVar(&o.hidden, "hidden", 32, "width of the hidden layer")
	flags.StringVar(&o.data, "data", "", "`folder` with the four IDX files, gzipped or not (default: fetch them)")
	flags.StringVar(&o.checkpoint, "checkpoint", "", "`folder` in which to save each epoch, and from which to resume")
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.epochs < 1 || o.batch < 1 || o.hidden < 1:
		return o, fmt.Errorf("-epochs is %d, -batch %d and -hidden %d: want at least 1 of each", o.epochs, o.batch, o.hidden)
	}
	return o, nil
}

func run(ctx context.Context, args []string, out io.Writer) (err error) {
	o, err := parseFlags(args)
	if err != nil {
		return err
	}
	e, err := engine.New(engine.Config{Workers: 1}) // GoMLX does the computing
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, e.Close(context.WithoutCancel(ctx))) }()
	switch err := o.run(ctx, e, out); {
	case errors.Is(err, elastic.ErrFinished):
		fmt.Fprintf(out, "pid %d comes too late: the job has finished\n", os.Getpid())
	case ctx.Err() != nil && errors.Is(err, context.Cause(ctx)):
		fmt.Fprintf(out, "pid %d leaves the job: %v\n", os.Getpid(), err)
	default:
		return err
	}
	return nil
}
