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
	_ "github.com/varflow/varflow/collective/mpi"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
)

type options struct {
	epochs, batch, hidden int
	data                  string
}

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil && !errors.Is(err, flag.ErrHelp) {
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
	g, err := collective.Init(ctx, collective.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.CloseWithError(err)) }()
	if g.Rank() != 0 {
		out = io.Discard
	}
	e, err := engine.New(engine.Config{Workers: 1}) // GoMLX does the computing
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, e.Close(ctx)) }()
	hvd, err := horovod.New(ctx, e, g, horovod.Config{})
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, hvd.Close(ctx)) }()
	return o.train(ctx, hvd, out)
}
