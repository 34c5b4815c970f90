package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"time"
)

// The widths of the network.
const features, hidden, classes = 256, 128, 10

type options struct {
	clients, requests, failEvery, expireEvery int
	deadline, shortDeadline                   time.Duration
}

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "runtime:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string) (o options, err error) {
	flags := flag.NewFlagSet("runtime", flag.ContinueOnError)
	flags.IntVar(&o.clients, "clients", 2000, "requests under way at once")
	flags.IntVar(&o.requests, "requests", 100_000, "requests in all")
	flags.DurationVar(&o.deadline, "deadline", 10*time.Second, "time that a request may take")
	flags.IntVar(&o.failEvery, "fail-every", 50, "every `n`-th request has a bad input; 0 for none")
	flags.IntVar(&o.expireEvery, "expire-every", 10, "every `n`-th request has the short deadline; 0 for none")
	flags.DurationVar(&o.shortDeadline, "short-deadline", time.Millisecond, "time that those may take")
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.clients < 1 || o.clients > maxClients || o.requests < 1:
		return o, fmt.Errorf("-clients is %d and -requests %d: want at least 1 of each, and at most %d clients", o.clients, o.requests, maxClients)
	case o.failEvery < 0 || o.expireEvery < 0:
		return o, errors.New("-fail-every and -expire-every cannot be negative")
	}
	return o, nil
}

func run(ctx context.Context, args []string, out io.Writer) error {
	o, err := parseFlags(args)
	if err != nil {
		return err
	}
	r, err := NewRuntime()
	if err != nil {
		return err
	}
	start := time.Now()
	t := o.load(ctx, NewServer(ctx, r, o.clients, features, hidden, classes))
	elapsed := time.Since(start)
	if err := r.Close(ctx); err != nil {
		return err
	}
	memory := r.memory.measure()
	fmt.Fprintf(out, "%d requests in %.2f s, %.0f a second: %d answered, %d failed, %d expired\n", o.requests, elapsed.Seconds(),
		float64(o.requests)/elapsed.Seconds(), t.answered.Load(), t.failed.Load(), t.expired.Load())
	fmt.Fprintf(out, "tensors: %d KiB of weights, %d KiB pooled\n", memory.inUse>>10, memory.pooled>>10)
	return nil
}
