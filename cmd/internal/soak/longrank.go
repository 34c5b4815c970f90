package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/tensor"
)

// runLongRank is the life of one process of the long job. All ranks draw the same random numbers.
func (o *options) runLongRank(ctx context.Context, r *reporter) (err error) {
	w := &watchdog{patience: o.patience}
	w.begin("starting")
	defer w.stop()
	world, err := collective.Init(ctx, collective.Config{Strict: true, RankOrder: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, world.CloseWithError(err)) }()
	// Under a launcher, each rank has drawn a default seed of its own. The time keeps a seed's runs apart on the disk.
	shared := []int64{int64(o.seed), time.Now().UnixNano()}
	if err := world.Broadcast(ctx, tensor.BufferOf(shared), 0); err != nil {
		return err
	}
	o.seed = uint64(shared[0])
	dir := filepath.Join(o.dir, fmt.Sprint("varflow-soak-", shared[1]))
	r.report(event{Started: true})
	if err := o.runRounds(ctx, world, dir, r, w); err != nil {
		return err
	}
	return removeWhenUnused(ctx, world, dir)
}

// removeWhenUnused waits for all ranks, and has one remove dir.
func removeWhenUnused(ctx context.Context, world *collective.Group, dir string) error {
	if err := world.Barrier(ctx); err != nil || world.Rank() != 0 {
		return err
	}
	return os.RemoveAll(dir)
}

// runRounds keeps one stack at work throughout, so that anything that it leaks adds up. Between its batches, other stacks
// start, meet a fault and close.
func (o *options) runRounds(ctx context.Context, world *collective.Group, dir string, r *reporter, w *watchdog) error {
	say := func(format string, args ...any) {
		if world.Rank() == 0 {
			r.report(event{Text: fmt.Sprintf(format, args...)})
		}
	}
	resident, err := openStack(ctx, world, stackConfig{seed: o.seed, dir: filepath.Join(dir, "resident"), reporter: r})
	if err != nil {
		return err
	}
	say("soaking %d ranks on %s for %v with -seed %d\n", world.Size(), world.BackendName(), o.length, o.seed)
	growth := growth{longestTensorBytes: resident.families[len(resident.families)-1].elements() * tensor.F32.Size()}
	start, reported := time.Now(), time.Now()
	for round, last := uint64(1), false; !last; round++ {
		w.begin(fmt.Sprintf("round %d: the resident stack", round))
		if err := resident.runBatch(ctx); err != nil {
			return fmt.Errorf("round %d: the resident stack: %w", round, err)
		}
		e, episodeDir := newEpisode(world, o.seed+round), filepath.Join(dir, "episode")
		w.begin(fmt.Sprintf("round %d: %v", round, e))
		if err := e.run(ctx, world, episodeDir, r); err != nil {
			return fmt.Errorf("round %d: %v: %w", round, e, err)
		}
		if err := removeWhenUnused(ctx, world, episodeDir); err != nil {
			return err
		}
		r.flush()

		elapsed := []int64{int64(time.Since(start))}
		if err := world.Broadcast(ctx, tensor.BufferOf(elapsed), 0); err != nil {
			return err
		}
		if last = elapsed[0] >= int64(o.length); last || round%roundsPerSample == 0 {
			// The barrier keeps the other ranks' next calls from adding to what this one holds while it measures.
			if err := errors.Join(growth.check(r), world.Barrier(ctx)); err != nil {
				return fmt.Errorf("round %d: %w", round, err)
			}
		}
		if last || time.Since(reported) >= time.Minute {
			reported = time.Now()
			say("%v: %d episodes; %v\n", time.Since(start).Round(time.Second), round, &growth)
		}
	}
	return resident.close(ctx)
}
