package elastic_test

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// learner has Adam with every kind of state: moments, a schedule, master weights and a loss scale.
type learner struct {
	*rank
	adam   *optim.Optimizer
	params []horovod.Parameter
}

func newLearner(t *testing.T, r *rank) *learner { return newLearnerOn(t, r, onHost, onHost) }

// placement moves a tensor to where a test wants it.
type placement func(*tensor.Tensor) *tensor.Tensor

func onHost(t *tensor.Tensor) *tensor.Tensor { return t }

func newLearnerOn(t *testing.T, r *rank, weights, grads placement) *learner {
	adam, err := optim.NewAdamW(optim.Config{LearningRate: 0.01, WeightDecay: 0.1, Schedule: optim.Cosine(40), MasterWeights: true})
	require.NoError(t, err)
	l := &learner{rank: r, adam: adam, params: []horovod.Parameter{
		{Name: "w", Value: weights(tensor.Wrap([]float32{1, 2, 3})), Grad: grads(tensor.New[float32](3))},
		{Name: "half", Value: weights(tensor.New[tensor.BFloat16](3)), Grad: grads(tensor.New[float32](3))},
	}}
	r.cfg.State, err = horovod.State(adam, l.params)
	require.NoError(t, err)
	return l
}

const (
	learnerSteps   = 30
	failingStep    = 4
	overflowedStep = 7
)

func (l *learner) train(ctx context.Context, v *elastic.View) error {
	optimizer, err := horovod.NewOptimizer(v.Session(), l.adam, l.params, horovod.OptimizerConfig{
		Commit: v.Commit, Passes: 2, ClipNorm: 1e4, LossScaling: &horovod.LossScaleConfig{Initial: 8, GrowEvery: 5},
	})
	for step := v.Step(); step < learnerSteps && (err == nil || errors.Is(err, elastic.ErrSkipped)); step++ {
		for pass := range 2 {
			l.backward(ctx, v, step, pass, optimizer.LossScale())
			optimizer.Step(ctx)
		}
		err = optimizer.Wait(ctx)
		if err == nil || errors.Is(err, elastic.ErrSkipped) {
			assert.Equal(l.t, step == failingStep, errors.Is(err, errBadBatch))
			assert.Equal(l.t, step != failingStep && step != overflowedStep, optimizer.Outcome().Applied())
		}
	}
	return err
}

// backward gives small whole numbers, whose sum does not depend on the number of ranks.
func (l *learner) backward(ctx context.Context, v *elastic.View, step, pass int, scale *horovod.LossScale) {
	for _, p := range l.params {
		l.engine.Push(ctx, ops.Op{Name: "backward", Run: func(ctx context.Context) error {
			grad := make([]float32, 3)
			for i := range grad {
				grad[i] = float32(shareOf((step+i)%5, v.Rank(), v.Size())) * float32(scale.Value())
			}
			switch {
			case step == failingStep && v.Rank() == 1 && pass == 0 && p.Name == "w":
				return errBadBatch
			case step == overflowedStep && v.Rank() == 0:
				grad[0] = float32(math.Inf(1))
			case l.load != nil:
				if err := l.load(ctx, v, step); err != nil {
					return err
				}
			}
			return device.CopyBuffer(ctx, p.Grad.Buffer(), tensor.BufferOf(grad))
		}}, vars.Read(scale), vars.Overwrite(p.Grad))
	}
}

func TestAnOptimizerEndsWithTheBitsOfAnUndisturbedRun(t *testing.T) {
	var want map[string]*tensor.Tensor
	for _, disturbed := range []bool{false, true} {
		j, died := newJob(t, 3, 3), newEvent()
		var learners []*learner
		for i := range 3 {
			l := newLearner(t, j.newRank())
			l.load = func(ctx context.Context, _ *elastic.View, step int) error {
				if disturbed && i == 0 && step == 12 {
					died.fire()
					return l.die(ctx)
				}
				return nil
			}
			l.start(l.train)
			learners = append(learners, l)
		}
		if disturbed {
			died.await(t)
			assert.Error(t, learners[0].wait())
			learners[0] = newLearner(t, j.newRank())
			learners[0].start(learners[0].train)
		}
		for _, l := range learners {
			require.NoError(t, l.wait())
			if want == nil {
				want = l.cfg.State
				assert.NotEqual(t, []float32{1, 2, 3}, tensor.Data[float32](want["w"]))
			}
			for name, got := range l.cfg.State {
				assert.Equal(t, want[name].Buffer().Bytes(), got.Buffer().Bytes(), name)
			}
		}
	}
}

func TestAnOptimizerStepsNothingThatStateLacks(t *testing.T) {
	for name, omit := range map[string]func(l *learner){
		"weights":        func(l *learner) { delete(l.cfg.State, "w") },
		"a moment":       func(l *learner) { delete(l.cfg.State, "__kvstore__/state1/w") },
		"the loss scale": func(l *learner) { delete(l.cfg.State, "__kvstore__/loss_scale") },
		"a Reset":        func(l *learner) { l.adam.Reset("half") },
	} {
		l := newLearner(t, newJob(t, 1, 1).newRank())
		omit(l)
		assert.ErrorContains(t, l.start(l.train).wait(), "give it all of horovod.State", name)
		assert.Equal(t, []float32{1, 2, 3}, tensor.Data[float32](l.params[0].Value))
	}
}

func TestTheRateIsStateToo(t *testing.T) {
	l := newLearner(t, newJob(t, 1, 1).newRank())
	require.NoError(t, l.adam.SetLearningRate(0.5), "before Run it may be set")
	l.start(func(ctx context.Context, v *elastic.View) error {
		assert.NoError(t, l.engine.Wait(ctx, v.Commit(ctx, nil)))
		l.engine.Clear(ctx, l.params[0].Value) // no write
		assert.NoError(t, l.engine.Wait(ctx, v.Commit(ctx, nil)))
		return l.adam.SetLearningRate(0.1)
	})
	assert.ErrorContains(t, l.wait(), `tensor "__kvstore__/rate" of State has been written outside a commit`)
}

func TestMoreStateJoinsAnOptimizersCommit(t *testing.T) {
	ranks := newJob(t, 2, 2).newRanks(2)
	for _, r := range ranks {
		l, total, loss := newLearner(t, r), tensor.New[float32](1), tensor.New[float32](1)
		r.cfg.State["total"] = total
		r.start(func(ctx context.Context, v *elastic.View) error {
			commit := func(ctx context.Context, apply func(ops.Pusher), inputs ...vars.Ref) vars.Ref {
				return v.Commit(ctx, func(p ops.Pusher) {
					apply(p)
					linalg.Axpy(ctx, p, total, 1, loss) // total is in State, and loss has been all-reduced
				}, append(inputs, loss)...)
			}
			optimizer, err := horovod.NewOptimizer(v.Session(), l.adam, l.params, horovod.OptimizerConfig{Commit: commit})
			for step := 0; step <= failingStep && err == nil; step++ {
				linalg.Fill(ctx, r.engine, loss, 1)
				v.Session().AllReduce(ctx, "loss", loss, loss, collective.Sum)
				l.backward(ctx, v, step, 0, optimizer.LossScale())
				optimizer.Step(ctx)
				err = optimizer.Wait(ctx)
			}
			assert.ErrorIs(t, err, elastic.ErrSkipped)
			assert.ErrorIs(t, r.engine.Wait(ctx, optimizer.Outcome()), elastic.ErrSkipped)
			return nil
		})
	}
	for _, r := range ranks {
		assert.NoError(t, r.wait())
		assert.Equal(t, []float32{2 * failingStep}, tensor.Data[float32](r.cfg.State["total"]))
	}
}
