package timing

import (
	"context"
	"time"

	"github.com/varflow/varflow/tensor"
)

const (
	// rowTime bounds a row's timed calls by default, because on a crowded machine each may take a whole time slice.
	rowTime       = 2 * time.Second
	minIterations = 5
)

// iterations makes a run of some tenths of a second on an idle machine. benchmarks/peers has the same formula.
func iterations(size int) int { return min(max((256<<20)/max(size, 1), minIterations), 100_000) }

// warmUp makes about a tenth as many calls as are to be timed, and returns that number, which is the same on all ranks.
//
// Unless the plan gives the number, the calls come in batches that double, and after each the clock of rank 0 decides.
func (r *run) warmUp(ctx context.Context, t trial, size int) (int, error) {
	if r.Iterations > 0 {
		return r.Iterations, t.repeat(ctx, r.Iterations/10+1)
	}
	most := iterations(size)
	warmUpCalls := most/10 + 1
	// The time that another rank still needs for its data is not that of a call.
	if err := r.g.Barrier(ctx); err != nil {
		return 0, err
	}
	start := time.Now()
	for calls := 0; ; {
		batch := min(calls+1, warmUpCalls-calls)
		if err := t.repeat(ctx, batch); err != nil {
			return 0, err
		}
		calls += batch
		// The root of a broadcast may be far ahead of the other ranks.
		if err := r.g.Barrier(ctx); err != nil {
			return 0, err
		}
		elapsed, err := r.timeOfRankZero(ctx, time.Since(start))
		if err != nil {
			return 0, err
		}
		if calls == warmUpCalls || elapsed >= rowTime/10 {
			fitting := int64(rowTime) * int64(calls) / max(int64(elapsed), 1)
			return int(min(max(fitting, minIterations), int64(most))), nil
		}
	}
}

// timeOfRankZero uses no collective, since a native one may be wrong, and ranks that disagree on the calls would hang.
func (r *run) timeOfRankZero(ctx context.Context, own time.Duration) (time.Duration, error) {
	nanoseconds := []int64{int64(own)}
	if r.g.Rank() != 0 {
		err := r.g.Recv(ctx, tensor.BufferOf(nanoseconds), 0)
		return time.Duration(nanoseconds[0]), err
	}
	for peer := 1; peer < r.g.Size(); peer++ {
		if err := r.g.Send(ctx, tensor.BufferOf(nanoseconds), peer); err != nil {
			return 0, err
		}
	}
	return own, nil
}
