package testutil

import (
	"context"
	"errors"
	"testing"

	"github.com/varflow/varflow/tensor"
)

// benchmarkLaunched runs the sub-benchmarks on the processes of a launcher. The testing package of each would choose
// another b.N, so only rank 0 runs them, and tells the others each timed run.
func benchmarkLaunched(b *testing.B, p *Plugin) {
	ctx := b.Context()
	g, err := p.join(ctx)
	if err != nil {
		b.Fatal(err)
	}
	rank, err := newTimedRank(p, g)
	if err != nil {
		b.Fatal(err)
	}
	if g.Rank() == 0 {
		err = leadTimedRuns(ctx, b, rank)
	} else {
		err = followTimedRuns(ctx, rank)
		// A benchmark with no sub-benchmark would be timed itself, and so be called again.
		b.Run("follower", (*testing.B).SkipNow)
	}
	if err = errors.Join(err, rank.close(err)); err != nil {
		b.Error(err)
	}
}

func leadTimedRuns(ctx context.Context, b *testing.B, rank *timedRank) (err error) {
	eachMessageSize(b, rank.g.Size(), func(b *testing.B, bytes int) error {
		err = timeOnProcesses(b, bytes, func(r timedRun) (timedRunResult, error) {
			if _, err := shareTimedRun(ctx, rank, r); err != nil {
				return timedRunResult{}, err
			}
			return rank.play(ctx, r)
		})
		return err
	})
	if err == nil {
		_, err = shareTimedRun(ctx, rank, timedRun{})
	}
	return err
}

// followTimedRuns plays until a timed run has no calls.
func followTimedRuns(ctx context.Context, rank *timedRank) error {
	for {
		r, err := shareTimedRun(ctx, rank, timedRun{})
		if err != nil || r.Calls == 0 {
			return err
		}
		if _, err := rank.play(ctx, r); err != nil {
			return err
		}
	}
}

// shareTimedRun returns rank 0's timed run on all ranks.
func shareTimedRun(ctx context.Context, rank *timedRank, r timedRun) (timedRun, error) {
	fields := []int64{int64(r.Bytes), int64(r.Calls), int64(r.Procs)}
	err := rank.g.Broadcast(ctx, tensor.BufferOf(fields), 0)
	return timedRun{Bytes: int(fields[0]), Calls: int(fields[1]), Procs: int(fields[2])}, err
}
