package kvstore_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestARateThatWasSetIsInTheSnapshot(t *testing.T) {
	for _, cfg := range []kvstore.Config{{}, {Servers: 1}, {Mode: kvstore.AllReduce}} {
		cfg.Updater = perRank
		var saved map[string]*tensor.Tensor
		cluster(t, 3, cfg, func(ctx context.Context, w worker) {
			w.Init(ctx, "w", scalar(1))
			unset, err := w.Snapshot(ctx)
			assert.NotContains(t, unset, "__kvstore__/rate")
			assert.NoError(t, errors.Join(err, w.SetLearningRate(ctx, 0.25)))
			if snapshot, err := w.Snapshot(ctx); assert.NoError(t, err) && w.g.Rank() == 0 {
				saved = snapshot
			}
		})
		cluster(t, 3, cfg, func(ctx context.Context, w worker) {
			assert.NoError(t, w.Restore(ctx, saved))
			x := scalar(1)
			w.PushPull(ctx, "w", x, x)
			assert.NoError(t, w.e.Wait(ctx, x))
			assert.InDelta(t, 0.75, tensor.Data[float64](x)[0], 1e-6, "one step of Adam at the saved rate")
		})
	}
}

// ownRate is an updater that is none of package optim's.
type ownRate struct {
	kvstore.UpdaterFunc
	rate float64
}

func (u *ownRate) SetLearningRate(rate float64) error {
	u.rate = rate
	return nil
}

func TestTheRateOfAnyUpdaterIsSaved(t *testing.T) {
	ctx, s := start(t, new(ownRate))
	require.NoError(t, s.SetLearningRate(ctx, 0.1))
	snapshot, err := s.Snapshot(ctx)
	require.NoError(t, err)

	updater := new(ownRate)
	ctx, s = start(t, updater)
	require.NoError(t, s.Restore(ctx, snapshot))
	require.Equal(t, 0.1, updater.rate)
	_, withNoRate := start(t, nil)
	require.NoError(t, withNoRate.Restore(ctx, snapshot))
	require.ErrorIs(t, s.Restore(ctx, map[string]*tensor.Tensor{"__kvstore__/rate": tensor.New[float32]()}), collective.ErrMismatch)
}

// wrapped is an updater that embeds an optimizer.
type wrapped struct{ *optim.Optimizer }

func TestAStoreResumesHorovodsStateWithARuleAndMasterWeights(t *testing.T) {
	// Each step is the rate times the number of steps so far, which the rule counts in its own state.
	counting := optim.Rule{Moments: 1, Scalars: 1, Apply: func(_ context.Context, s optim.RuleStep) error {
		tensor.Data[float32](s.State[0])[0] += 0.5
		tensor.Data[float64](s.State[1])[0] += 0.5
		tensor.Data[float32](s.Weights)[0] -= float32(s.Rate * (float64(tensor.Data[float32](s.State[0])[0]) + tensor.Data[float64](s.State[1])[0]))
		return nil
	}}
	build := func(master bool) *optim.Optimizer {
		o, err := optim.NewFromRule(counting, optim.Config{LearningRate: 1, MasterWeights: master})
		require.NoError(t, err)
		return o
	}
	w, grad := tensor.Wrap([]tensor.BFloat16{tensor.ToBFloat16(1)}), tensor.New[tensor.BFloat16](1)
	first := build(false)
	require.NoError(t, errors.Join(first.SetLearningRate(0x1p-12), first.Update(t.Context(), "w", grad, w)))
	state, err := horovod.State(first, []horovod.Parameter{{Name: "w", Value: w, Grad: grad}})
	require.NoError(t, err)

	// The first step was lost to rounding. Steps 2 to 7 make 27 times the rate, with a new store for each.
	for range 6 {
		ctx, s := start(t, wrapped{build(true)})
		require.NoError(t, s.Restore(ctx, state))
		s.Push(ctx, "w", grad)
		state, err = s.Snapshot(ctx)
		require.NoError(t, errors.Join(err, s.Close(ctx), s.e.Close(ctx)))
		grad = tensor.New[tensor.BFloat16](1)
	}
	rounded, residual := tensor.Data[tensor.BFloat16](state["w"])[0].Float32(), tensor.Data[float32](state["__kvstore__/master_remainder/w"])[0]
	require.Equal(t, []float32{1 - 32*0x1p-12, 5 * 0x1p-12}, []float32{rounded, residual})
}

func TestRestoreTakesNoRemainderForAMoment(t *testing.T) {
	restore := func(from, into func(optim.Config) (*optim.Optimizer, error), masterWeights bool) error {
		saver, saverErr := from(optim.Config{LearningRate: 1, MasterWeights: true})
		updater, updaterErr := into(optim.Config{LearningRate: 1, MasterWeights: masterWeights})
		state, err := horovod.State(saver, []horovod.Parameter{{Name: "w", Value: tensor.New[tensor.BFloat16](2)}})
		require.NoError(t, errors.Join(saverErr, updaterErr, err))
		ctx, s := start(t, updater)
		return s.Restore(ctx, state)
	}
	momentum := func(cfg optim.Config) (*optim.Optimizer, error) {
		cfg.Momentum = 0.9
		return optim.NewSGD(cfg)
	}
	for _, masterWeights := range []bool{false, true} {
		require.ErrorIs(t, restore(momentum, optim.NewAdam, masterWeights), collective.ErrMismatch)
		require.NoError(t, restore(momentum, momentum, masterWeights))
	}
}

func TestRestoreReadsLiveStateInPushOrder(t *testing.T) {
	build := func() *optim.Optimizer {
		o, err := optim.NewSGD(optim.Config{LearningRate: 1, Momentum: 0.5})
		require.NoError(t, err)
		return o
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, s := start(t, build())
		state, err := horovod.State(build(), []horovod.Parameter{{Name: "w", Value: scalar(100)}})
		require.NoError(t, err)
		rate, momentum := state["__kvstore__/rate"], state[kvstore.StateName("w", 1)]
		s.e.Push(ctx, ops.Op{Run: func(context.Context) error {
			time.Sleep(time.Second)
			tensor.Data[float64](rate)[0], tensor.Data[float64](momentum)[0] = 7, 2
			return nil
		}}, vars.Overwrite(rate), vars.Overwrite(momentum))
		require.NoError(t, s.Restore(ctx, state))
		s.Push(ctx, "w", scalar(1))
		s.want("w", 100+1-7)

		s.e.Push(ctx, ops.Op{Invalid: io.EOF}, vars.Overwrite(momentum))
		require.ErrorIs(t, s.Restore(ctx, state), io.EOF)
	})
}

func TestASnapshotRefusesToDropTheScalarOfOneShare(t *testing.T) {
	remembering := optim.Rule{Scalars: 1, Apply: func(_ context.Context, s optim.RuleStep) error {
		tensor.Data[float64](s.State[0])[0] = float64(tensor.Data[float32](s.Grad)[0])
		return nil
	}}
	require.NoError(t, collective.RunLocal(t.Context(), 2, func(ctx context.Context, g *collective.Group) error {
		updater, err := optim.NewFromRule(remembering, optim.Config{LearningRate: 1})
		return errors.Join(err, runRank(ctx, t, g, kvstore.Config{Updater: updater}, func(ctx context.Context, w worker) {
			x := tensor.New[float32](1 << 20)
			tensor.Data[float32](x)[0] = 1
			w.Init(ctx, "w", x)
			w.Push(ctx, "w", x)
			if _, err := w.Snapshot(ctx); g.Rank() == 0 {
				assert.ErrorContains(t, err, "differ in scalar 1")
			}
		}))
	}))
}
