package bench

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/tensor"
)

// run is one rank's part in a plan.
type run struct {
	Plan
	g     *collective.Group
	dtype tensor.DType
	op    collective.ReduceOp
	out   io.Writer
}

func (r *run) all(ctx context.Context, sizes []int) error {
	fmt.Fprintf(r.out, "# %s of %v on %d ranks, back end %s\n", r.Collective, r.dtype, r.g.Size(), r.g.BackendName())
	fmt.Fprintf(r.out, "#%11s %12s %12s %12s %8s\n", "size (B)", "time (us)", "algbw (GB/s)", "busbw (GB/s)", "wrong")
	for _, size := range sizes {
		if r.Collective == "barrier" {
			return r.one(ctx, 0)
		}
		if err := r.one(ctx, size); err != nil {
			return err
		}
	}
	return nil
}

// iterations makes a run of some tenths of a second. benchmarks/peers has the same formula.
func iterations(size int) int { return min(max((256<<20)/max(size, 1), 5), 100_000) }

func (r *run) one(ctx context.Context, size int) error {
	t := trials[r.Collective](r, size/r.dtype.Size())
	if err := t.call(ctx); err != nil {
		return err
	}
	wrong := t.wrong()

	n := cmp.Or(r.Iterations, iterations(size))
	var start time.Time
	for i := -(n/10 + 1); i < n; i++ {
		if i == 0 {
			if err := r.g.Barrier(ctx); err != nil {
				return err
			}
			start = time.Now()
		}
		if err := t.call(ctx); err != nil {
			return err
		}
	}
	seconds, wrongs := []float64{time.Since(start).Seconds() / float64(n)}, []int64{int64(wrong)}
	if err := r.g.AllReduce(ctx, tensor.BufferOf(seconds), tensor.BufferOf(seconds), collective.Max); err != nil {
		return err
	}
	if err := r.g.AllReduce(ctx, tensor.BufferOf(wrongs), tensor.BufferOf(wrongs), collective.Sum); err != nil {
		return err
	}
	rate := float64(t.bytes) / seconds[0] / 1e9
	fmt.Fprintf(r.out, "%12d %12.2f %12.2f %12.2f %8d\n", t.bytes, seconds[0]*1e6, rate, rate*t.busFactor, wrongs[0])
	if wrongs[0] > 0 {
		return fmt.Errorf("%d elements are wrong", wrongs[0])
	}
	return nil
}
