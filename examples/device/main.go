package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/varflow/varflow/collective"
)

type options struct {
	steps, failStep int
	device, trace   string
}

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "device:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	opts, err := parseFlags(args)
	if err != nil {
		return err
	}
	j := &job{options: opts, out: log.New(out, "", 0)}

	// Under a launcher this process is one rank. Otherwise Init gives a group of one, and two goroutines are the ranks.
	g, err := collective.Init(ctx, collective.Config{})
	if err != nil {
		return err
	}
	if g.Size() == 1 {
		err = collective.RunLocal(ctx, 2, j.run)
	} else {
		err = j.run(ctx, g)
	}
	return errors.Join(err, g.CloseWithError(err))
}

func parseFlags(args []string) (o options, err error) {
	flags := flag.NewFlagSet("device", flag.ContinueOnError)
	flags.StringVar(&o.device, "device", "opencl", "the `name` of the device, as varflow doctor lists it")
	flags.IntVar(&o.steps, "steps", 500, "number of steps")
	flags.IntVar(&o.failStep, "fail-step", -1, "make a kernel of the last rank fail at this `step`, counted from 0")
	flags.StringVar(&o.trace, "trace", "", "write rank 0's timeline to this `file`, for Perfetto")
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.steps < 0:
		return o, fmt.Errorf("-steps is %d: want 0 or more", o.steps)
	case o.failStep >= o.steps:
		return o, fmt.Errorf("-fail-step is %d, but there are only %d steps, which are counted from 0", o.failStep, o.steps)
	}
	return o, nil
}
