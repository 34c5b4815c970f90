package backend_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/testsupport/mocknccl"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/tensor"
)

// withEngines gives each rank an engine, which reports the failures that fn has not waited for.
func withEngines(t *testing.T, ranks []rank, fn func(r rank, e *engine.Engine) error) {
	t.Helper()
	succeedOnEach(t, ranks, func(r rank) error {
		e, err := engine.New(engine.Config{Workers: 2, Checked: true})
		if err != nil {
			return err
		}
		return errors.Join(fn(r, e), e.Close(t.Context()))
	})
}

func withSessions(t *testing.T, ranks []rank, fn func(r rank, e *engine.Engine, s *horovod.Session)) {
	t.Helper()
	withEngines(t, ranks, func(r rank, e *engine.Engine) error {
		s, err := horovod.New(t.Context(), e, r.Group, horovod.Config{})
		if err != nil {
			return err
		}
		fn(r, e, s)
		return s.Close(t.Context())
	})
}

func TestHorovodOnALibraryMovesNothingThroughTheHost(t *testing.T) {
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			var nccl mocknccl.Plugin
			withSessions(t, newRanks(t, size, nccl.Library(), backend.Job{}), func(r rank, e *engine.Engine, s *horovod.Session) {
				ctx, me, n := t.Context(), float32(r.Rank()), float32(size)
				tiny, own, weights := r.upload(1, 2), r.upload(me), r.upload(me, me)
				var fused []*tensor.Tensor
				for i := range 20 {
					fused = append(fused, r.upload(float32(i), 1, 2))
				}
				var gathered horovod.Output
				assert.Zero(t, r.bytesThroughHost(func() {
					s.AllReduce(ctx, "tiny", tiny, tiny, collective.Sum)
					assert.NoError(t, e.Wait(ctx, tiny))
					s.GroupedAllReduce(ctx, "fused", fused, fused, collective.Sum)
					assert.NoError(t, e.Wait(ctx, fused[0]))
					s.AllGather(ctx, "gathered", &gathered, own)
					s.Broadcast(ctx, "weights", weights, weights, size-1)
					assert.NoError(t, e.WaitAll(ctx))
				}))
				r.assertHolds(tiny, n, 2*n)
				for i, v := range fused {
					r.assertHolds(v, float32(i)*n, n, 2*n)
				}
				assert.True(t, gathered.Tensor().OnDevice())
				r.assertHolds(gathered.Tensor(), []float32{0, 1, 2}[:size]...)
				r.assertHolds(weights, n-1, n-1)
			})
			if size > 1 {
				assert.EqualValues(t, size, nccl.Opens.Load(), "only the group that carries the data has a communicator")
				assert.EqualValues(t, 4*size, nccl.Starts.Load(), "the 20 tensors are one call")
			}
		})
	}
}

// A device has no kernels of ours, so the factors are applied on the host. The sum is still the library's.
func TestHorovodScalesAroundALibrary(t *testing.T) {
	var nccl mocknccl.Plugin
	withSessions(t, newRanks(t, 2, nccl.Library(), backend.Job{}), func(r rank, e *engine.Engine, s *horovod.Session) {
		v := r.upload(2, 4)
		s.AllReduce(t.Context(), "v", v, v, collective.Sum, horovod.Prescale(0.5), horovod.Postscale(3))
		assert.NoError(t, e.Wait(t.Context(), v))
		r.assertHolds(v, 6, 12)
	})
	assert.EqualValues(t, 2, nccl.Starts.Load())
}

func TestAFailureOfALibraryFailsHorovodsOpOnAllRanks(t *testing.T) {
	nccl := mocknccl.Plugin{Wrap: failingStart(func(func(error)) error { return errOnPurpose }).on(1)}
	withEngines(t, newRanks(t, 3, nccl.Library(), backend.Job{}), func(r rank, e *engine.Engine) error {
		s, err := horovod.New(t.Context(), e, r.Group, horovod.Config{})
		if err != nil {
			return err
		}
		defer s.Close(t.Context())
		v := r.upload(1)
		s.AllReduce(t.Context(), "v", v, v, collective.Sum)
		assertAllBlame(t, []error{e.Wait(t.Context(), v)}, abortedBy(1), "the library's AllReduce: on purpose")
		return nil
	})
}

// A store keeps its values on the host. Only a long key in AllReduce mode is summed on the devices, and its sum alone comes down.
func TestTheKVStoreOnALibrary(t *testing.T) {
	for _, c := range []struct {
		mode           kvstore.Mode
		size, n, calls int
	}{
		{kvstore.Sync, 1, 2, 0},
		{kvstore.Sync, 3, 20_000, 0},
		{kvstore.AllReduce, 1, 2, 0},
		{kvstore.AllReduce, 3, 2, 0},
		{kvstore.AllReduce, 3, 20_000, 1},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			var nccl mocknccl.Plugin
			withEngines(t, newRanks(t, c.size, nccl.Library(), backend.Job{}), func(r rank, e *engine.Engine) error {
				ctx := t.Context()
				s, err := kvstore.New(ctx, e, kvstore.Config{Group: r.Group, Mode: c.mode})
				if err != nil {
					return err
				}
				grad, pulled := r.upload(slices.Repeat([]float32{2}, c.n)...), r.device.Empty(tensor.F32, c.n)
				s.Init(ctx, "w", grad)
				assert.NoError(t, e.WaitAll(ctx))
				assert.Equal(t, 4*c.n, r.bytesThroughHost(func() {
					s.Push(ctx, "w", grad)
					assert.NoError(t, e.WaitAll(ctx))
				}))
				s.Pull(ctx, "w", pulled)
				s.PushPull(ctx, "w", grad, grad)
				assert.NoError(t, e.Wait(ctx, grad, pulled))
				want := slices.Repeat([]float32{2 * float32(c.size)}, c.n)
				r.assertHolds(grad, want...)
				r.assertHolds(pulled, want...)
				return s.Close(ctx)
			})
			assert.EqualValues(t, 2*c.calls*c.size, nccl.Starts.Load())
		})
	}
}
