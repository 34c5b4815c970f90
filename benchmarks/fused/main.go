package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
)

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "fused:", err)
		os.Exit(1)
	}
}

// rank is what a process of the job has.
type rank struct {
	group          *collective.Group
	engine         *engine.Engine
	fused, unfused *horovod.Session
}

func run(ctx context.Context) (err error) {
	var r rank
	if r.group, err = collective.Init(ctx, collective.Config{Strict: true}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.group.CloseWithError(err)) }()
	if r.engine, err = engine.New(engine.Config{}); err != nil {
		return err
	}
	defer r.engine.Close(ctx)
	if r.fused, err = horovod.New(ctx, r.engine, r.group, horovod.Config{}); err != nil {
		return err
	}
	defer r.fused.Close(ctx)
	if r.unfused, err = horovod.New(ctx, r.engine, r.group, horovod.Config{FusionThreshold: -1}); err != nil {
		return err
	}
	defer r.unfused.Close(ctx)

	for _, loads := range r.comparisons() {
		if err := r.compare(ctx, loads()); err != nil {
			return err
		}
	}
	return nil
}

// rounds is how often loads that are compared take turns, so that a noisy moment hits all alike.
const rounds = 7

// compare prints the median time of each load, and its allocations for each tensor.
func (r *rank) compare(ctx context.Context, loads []*load) error {
	micros, allocations := make([][]float64, len(loads)), make([]float64, len(loads))
	for round := range 1 + rounds {
		for i, l := range loads {
			elapsed, mallocs, err := measure(ctx, l)
			if err != nil {
				return err
			}
			if round > 0 { // the first warms up
				micros[i] = append(micros[i], elapsed.Seconds()*1e6/float64(l.steps*l.units))
				allocations[i] += float64(mallocs) / float64(rounds*l.steps*len(l.tensors))
			}
		}
	}
	for i, l := range loads {
		if err := l.check(r.group.Size()); err != nil {
			return err
		}
		if slices.Sort(micros[i]); r.group.Rank() == 0 {
			fmt.Printf("%s %f µs, %.2f allocations a tensor\n", l.name, micros[i][rounds/2], allocations[i])
		}
	}
	return nil
}

func measure(ctx context.Context, l *load) (elapsed time.Duration, mallocs uint64, err error) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	start := time.Now()
	for i := 0; i < l.steps && err == nil; i++ {
		err = l.step(ctx)
	}
	elapsed = time.Since(start)
	runtime.ReadMemStats(&after)
	return elapsed, after.Mallocs - before.Mallocs, err
}
