package timing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/tensor"
)

// Run carries a plan out on a group, and rank 0 writes the table to out as it goes. All ranks call it. It stops at the first
// size with a wrong element, which is an error on all ranks. After any other error, close the group, since the other
// ranks may be waiting for this one.
func Run(ctx context.Context, g *collective.Group, plan Plan, out io.Writer) error {
	if err := recording.Forbid(ctx, "timing.Run"); err != nil {
		return err
	}
	plan.DType = cmp.Or(plan.DType, tensor.F32)
	if err := plan.check(); err != nil {
		return err
	}
	if g == nil {
		return errors.New("the group is nil")
	}
	if g.Rank() != 0 {
		out = io.Discard
	}
	if out == nil {
		return errors.New("rank 0 has no writer for the table")
	}
	if plan.Collective == "barrier" {
		plan.Sizes = []int{0}
	}
	r := &run{Plan: plan, g: g, out: out}
	return r.writeTable(ctx)
}

// run is one rank's part in a plan.
type run struct {
	Plan
	g   *collective.Group
	out io.Writer
}

func (r *run) writeTable(ctx context.Context) error {
	name := r.g.BackendName()
	if name == "" {
		name = fmt.Sprintf("%T", r.g.Backend())
	}
	_, err := fmt.Fprintf(r.out, "# %s of %v on %d ranks, back end %s\n#%11s %12s %12s %12s %8s\n",
		r.Collective, r.DType, r.g.Size(), name, "size (B)", "time (us)", "algbw (GB/s)", "busbw (GB/s)", "wrong")
	if err != nil {
		return err
	}
	for _, size := range r.Sizes {
		if err := r.writeRow(ctx, size); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) writeRow(ctx context.Context, size int) error {
	t := trials[r.Collective](r, size/r.DType.Size())
	if err := t.call(ctx); err != nil {
		return err
	}
	wrong := []int64{int64(t.wrong())}
	mean, err := r.meanSeconds(ctx, t, size)
	if err != nil {
		return err
	}

	seconds := []float64{mean}
	if err := r.g.AllReduce(ctx, tensor.BufferOf(seconds), tensor.BufferOf(seconds), collective.Max); err != nil {
		return err
	}
	// This rank's count stands even if the sum does not, since that comes from the back end under suspicion.
	wrongHere := wrong[0]
	if err := r.g.AllReduce(ctx, tensor.BufferOf(wrong), tensor.BufferOf(wrong), collective.Sum); err != nil {
		return err
	}
	wrongInAll := max(wrong[0], wrongHere)

	rate := float64(t.bytes) / seconds[0] / 1e9
	_, err = fmt.Fprintf(r.out, "%12d %12.2f %12.2f %12.2f %8d\n", t.bytes, seconds[0]*1e6, rate, rate*t.busFactor, wrongInAll)
	if wrongInAll > 0 {
		return fmt.Errorf("%d elements are wrong", wrongInAll)
	}
	return err
}

// meanSeconds times a row's calls on this rank, after some that warm it up.
func (r *run) meanSeconds(ctx context.Context, t trial, size int) (float64, error) {
	n, err := r.warmUp(ctx, t, size)
	if err != nil {
		return 0, err
	}
	if err := r.g.Barrier(ctx); err != nil {
		return 0, err
	}
	start := time.Now()
	err = t.repeat(ctx, n)
	return time.Since(start).Seconds() / float64(n), err
}
