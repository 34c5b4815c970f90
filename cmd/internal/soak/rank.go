package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/tensor"
)

// lastWords tell the supervisor that a victim has died of nothing else.
const lastWords = "this rank is killed\n"

// runRank is the life of one process. All ranks draw the same random numbers.
func (o *options) runRank(ctx context.Context, out io.Writer) error {
	hung := o.watch("starting, or a short job")
	defer func() { hung.Stop() }()
	world, err := collective.Init(ctx, collective.Config{Strict: true, RankOrder: true})
	if err != nil {
		return err
	}
	seed := []int64{int64(o.seed)}
	if err := world.Broadcast(ctx, tensor.BufferOf(seed), 0); err != nil {
		return errors.Join(err, world.CloseWithError(err))
	}
	if o.seed = uint64(seed[0]); world.Rank() != 0 {
		out = io.Discard
	}
	if o.victim >= 0 {
		err = o.runUntilKilled(ctx, world)
	} else {
		err = o.runLong(ctx, world, out, func(what string) {
			hung.Stop()
			hung = o.watch(what)
		})
	}
	return errors.Join(err, world.CloseWithError(err))
}

// watch ends the process with the stacks of all its goroutines, unless it is stopped in time.
func (o *options) watch(what string) *time.Timer {
	return time.AfterFunc(o.patience, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("%s: hung for %v", what, o.patience))
	})
}

// runLong keeps one stack at work throughout, so that anything that it leaks adds up. Between its batches, other stacks
// start, meet a fault and close.
func (o *options) runLong(ctx context.Context, world *collective.Group, out io.Writer, begin func(what string)) error {
	resident, err := openStack(ctx, world, o.seed, false)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "soaking %d ranks on %s for %v with -seed %d\n", world.Size(), world.BackendName(), o.length, o.seed)
	var growth growth
	var total tally
	start, reported := time.Now(), time.Now()
	for round, last := uint64(1), false; !last; round++ {
		begin(fmt.Sprintf("round %d: the resident stack", round))
		if err := resident.runBatch(ctx); err != nil {
			return fmt.Errorf("round %d: the resident stack: %w", round, err)
		}
		e := newEpisode(world, o.seed+round)
		begin(fmt.Sprintf("round %d: %v", round, e))
		if err := e.run(ctx, world, &total); err != nil {
			return fmt.Errorf("round %d: %v: %w", round, e, err)
		}
		elapsed := []int64{int64(time.Since(start))}
		if err := world.Broadcast(ctx, tensor.BufferOf(elapsed), 0); err != nil {
			return err
		}
		if last = elapsed[0] >= int64(o.length); last || round%roundsPerSample == 0 {
			if err := growth.check(); err != nil {
				return fmt.Errorf("round %d: %w", round, err)
			}
		}
		if last || time.Since(reported) >= time.Minute {
			reported = time.Now()
			fmt.Fprintf(out, "%v: %d stacks, %d of them broken; %d ops and %d checks on rank 0; %v\n", time.Since(start).Round(time.Second),
				round, total.broken, total.ops+resident.engine.Stats().Pushed, total.checks+resident.checks, &growth)
		}
	}
	return cmp.Or(world.Barrier(ctx), resident.close(ctx)) // so that no rank measures another's closing
}

// runUntilKilled succeeds on a survivor that has been told of the loss, and has closed.
func (o *options) runUntilKilled(ctx context.Context, world *collective.Group) error {
	// Until all ranks have left Init, a death would be a failure to start.
	if err := world.Barrier(ctx); err != nil {
		return blames(err, o.victim)
	}
	if world.Rank() == o.victim {
		time.AfterFunc(time.Duration(o.seed%uint64(300*time.Millisecond)), func() {
			fmt.Fprint(os.Stderr, lastWords)
			if self, err := os.FindProcess(os.Getpid()); err == nil {
				_ = self.Kill()
			}
		})
	}
	s, err := openStack(ctx, world, o.seed, true)
	if err != nil {
		return blames(err, o.victim)
	}
	for s.breakdown.Load() == nil {
		if err := s.runBatch(ctx); err != nil {
			return err
		}
	}
	return cmp.Or(s.close(ctx), blames(*s.breakdown.Load(), o.victim))
}

// blames returns nil if err reports a lost rank. That may be a survivor that has already left because of the victim.
func blames(err error, victim int) error {
	if errors.Is(err, collective.ErrRankLost) {
		return nil
	}
	return fmt.Errorf("rank %d was killed, and the error is not ErrRankLost: %w", victim, err)
}
