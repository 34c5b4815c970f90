package kvstore_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func (f fixture) fail(ctx context.Context, x *tensor.Tensor) {
	f.e.Push(ctx, ops.Op{Name: "backward", Invalid: errBoom}, vars.Write(x))
}

// has waits for a tensor, and checks that it is good and that all its elements are want.
func (f fixture) has(ctx context.Context, x *tensor.Tensor, want float32) {
	f.t.Helper()
	if assert.NoError(f.t, f.e.Wait(ctx, x)) {
		assert.Equal(f.t, []float32{want}, slices.Compact(slices.Clone(tensor.Data[float32](x))))
	}
}

func TestKeepOnFailureLeavesWeightsGoodThroughAFailedRound(t *testing.T) {
	type step = func(ctx context.Context, s *kvstore.Store, weights, grad *tensor.Tensor)
	allRows := func() *tensor.Tensor { return tensor.Wrap([]int32{0, 1}) }
	for name, step := range map[string]step{
		"PushPull": func(ctx context.Context, s *kvstore.Store, weights, grad *tensor.Tensor) {
			s.PushPull(ctx, "w", weights, grad)
		},
		"Pull": func(ctx context.Context, s *kvstore.Store, weights, grad *tensor.Tensor) {
			s.Push(ctx, "w", grad)
			s.Pull(ctx, "w", weights)
		},
		"PullRows": func(ctx context.Context, s *kvstore.Store, weights, grad *tensor.Tensor) {
			s.Push(ctx, "w", grad)
			s.PullRows(ctx, "w", weights, allRows())
		},
		"LookUpRows": func(ctx context.Context, s *kvstore.Store, weights, grad *tensor.Tensor) {
			s.PushRows(ctx, "w", grad, allRows())
			s.LookUpRows(ctx, "w", weights, allRows())
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, mode := range syncModes {
				for _, width := range []int{3, 500_000} {
					cluster(t, 2, kvstore.Config{Mode: mode, Updater: twice}, func(ctx context.Context, w worker) {
						weights, grad := filled(1, 2, width), filled(1, 2, width)
						w.Init(ctx, "w", weights)
						if w.g.Rank() == 1 {
							w.fail(ctx, grad)
						}
						step(ctx, w.WithKeepOnFailure(), weights, grad)
						assert.ErrorContains(t, w.e.WaitAll(ctx), "boom")
						w.has(ctx, weights, 1)

						step(ctx, w.WithKeepOnFailure().WithPriority(1), weights, filled(1, 2, width))
						w.has(ctx, weights, 5)
					})
				}
			}
		})
	}
}

func TestKeepOnFailureKeepsAnErrorTooAndASuccessHealsIt(t *testing.T) {
	ctx, f := start(t, twice)
	weights := filled(7, 2)
	f.Init(ctx, "w", filled(1, 2))
	f.fail(ctx, weights)
	f.WithKeepOnFailure().PushPull(ctx, "w", weights, filled(1, 3))
	assert.ErrorIs(t, f.e.Wait(ctx, weights), errBoom)
	f.WithKeepOnFailure().PushPull(ctx, "w", weights, filled(1, 2))
	f.has(ctx, weights, 3)
}

func TestKeepOnFailureInPlaceAndOnAView(t *testing.T) {
	cluster(t, 2, kvstore.Config{Updater: twice}, func(ctx context.Context, w worker) {
		both := filled(1, 4)
		for _, x := range []*tensor.Tensor{filled(1, 2), both.Slice(0, 2)} {
			w.Init(ctx, "w", filled(0, 2))
			if w.g.Rank() == 0 {
				w.WithKeepOnFailure().PushPull(ctx, "w", x, x)
			} else {
				w.Push(ctx, "w", filled(1, 3))
			}
			assert.ErrorContains(t, w.e.WaitAll(ctx), "not float32[3]")
			w.has(ctx, x, 1)
			w.WithKeepOnFailure().PushPull(ctx, "w", x, x)
			assert.NoError(t, w.e.WaitAll(ctx))
			w.has(ctx, x, 4)
		}
		assert.Equal(t, []float32{4, 4, 1, 1}, tensor.Data[float32](both))
	})
}

func TestKeepOnFailureReportsAFailedKeyAtEachPull(t *testing.T) {
	ctx, f := start(t, nil)
	weights := scalar(7)
	f.Init(ctx, "w", f.failed())
	assert.ErrorIs(t, f.e.WaitAll(ctx), errBoom)
	f.WithKeepOnFailure().PushPull(ctx, "w", weights, scalar(1))
	assert.ErrorIs(t, f.e.WaitAll(ctx), errBoom)
	f.WithKeepOnFailure().Pull(ctx, "w", weights)
	assert.ErrorIs(t, f.e.WaitAll(ctx), errBoom)
	assert.NoError(t, f.e.Wait(ctx, weights))
}
