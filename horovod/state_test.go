package horovod_test

import (
	"context"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestARateThatWasSetTravelsInPushOrder(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		local := plainSGD()
		m := modelWith(r, local, horovod.OptimizerConfig{ReduceOp: collective.Average}, one("w"))
		setOn := func(rank int, rate float64) {
			if r.Rank() == rank {
				assert.NoError(t, local.SetLearningRate(rate))
			}
		}
		release := make(chan struct{}) // nothing runs until all is pushed
		r.e.Push(ctx, ops.Op{Run: func(context.Context) error { <-release; return nil }}, vars.Write(m.params[0].Value))

		setOn(1, 7)
		assert.NoError(t, r.BroadcastState(ctx, local, m.params, 0)) // the root has set none
		m.pass(ctx, 1)
		setOn(0, 10)
		assert.NoError(t, r.BroadcastState(ctx, local, m.params, 0))
		m.pass(ctx, 1)
		assert.NoError(t, r.BroadcastState(ctx, local, m.params, 0))
		setOn(r.Rank(), 100)
		m.pass(ctx, 1)
		setOn(r.Rank(), 1000)
		close(release)
		r.want(ctx, t, m.params[0].Value, -111)
	})
}

func TestRanksMayBroadcastStateInAnyOrder(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		first, second := plainSGD(), plainSGD()
		if r.Rank() == 0 {
			assert.NoError(t, first.SetLearningRate(2))
			assert.NoError(t, second.SetLearningRate(3))
		}
		for name, local := range map[string]*optim.Optimizer{"a": first, "b": first, "c": second} {
			assert.NoError(t, r.BroadcastState(ctx, local, []horovod.Parameter{one(name)}, 0))
		}
		for rate, local := range map[float32]*optim.Optimizer{2: first, 3: second} {
			w := floats(0)
			local.Step(ctx, r.e, "w", w, floats(1))
			r.want(ctx, t, w, -rate)
		}
	})
}

func TestRanksThatWouldDriftFailInstead(t *testing.T) {
	type settings struct {
		optim.Config
		horovod.OptimizerConfig
		build func(optim.Config) (*optim.Optimizer, error)
	}
	for want, change := range map[string]func(s *settings){
		"rank 0 has ClipNorm 0, and rank 1 has ClipNorm 2":           func(s *settings) { s.ClipNorm = 2 },
		"rank 0 has WeightDecay 0, and rank 1 has WeightDecay 0.1":   func(s *settings) { s.WeightDecay = 0.1 },
		"rank 1 has optimizer AdamW with Beta1 0.9":                  func(s *settings) { s.build = optim.NewAdamW },
		"rank 1 has optimizer SGD with Momentum 0.9":                 func(s *settings) { s.Momentum = 0.9 },
		"rank 1 has Rescale 2 and Clip 3 and MasterWeights true":     func(s *settings) { s.Rescale, s.Clip, s.MasterWeights = 2, 3, true },
		"rank 1 has SkipUnused true":                                 func(s *settings) { s.SkipUnused = true },
		"rank 0 has no LossScaling":                                  func(s *settings) { s.LossScaling = new(horovod.LossScaleConfig) },
		"rank 1 has allreduce (average)":                             func(s *settings) { s.ReduceOp = collective.Average },
		"the ranks' learning rates range from 1 to 2, and this rank": func(s *settings) { s.LearningRate = 2 },
		"the ranks' scheduled rates range from 0.25 to 1":            func(s *settings) { s.Schedule = optim.Warmup(4, nil) },
		"rank 1 has ForKey settings that hash": func(s *settings) {
			s.ForKey = func(string) optim.KeyConfig { return optim.KeyConfig{RateFactor: 2} }
		},
	} {
		cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
			s := settings{Config: optim.Config{LearningRate: 1}, build: optim.NewSGD}
			if r.Rank() == 1 {
				change(&s)
			}
			m := modelWith(r, must(s.build(s.Config)), s.OptimizerConfig, one("w"))
			m.pass(ctx, 1)
			err := m.Wait(ctx)
			assert.ErrorContains(t, err, want)
			assert.ErrorIs(t, err, collective.ErrMismatch)
			r.want(ctx, t, m.params[0].Value, 0)
		})
	}
}

func TestStateThatHasFailedOnOneRankStopsTheStepOnAll(t *testing.T) {
	for _, name := range []string{"a", "__kvstore__/state0/a", "__kvstore__/rate"} {
		cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
			local := plainSGD()
			m := modelWith(r, local, horovod.OptimizerConfig{}, one("a"), one("b"))
			if r.Rank() == 1 {
				r.fail(ctx, must(horovod.State(local, m.params))[name])
			}
			m.pass(ctx, 1)
			assertBlames(t, m.Wait(ctx), 1, "boom")

			r.BroadcastParameters(ctx, m.params, 0)
			assert.NoError(t, r.BroadcastState(ctx, local, m.params, 0))
			m.pass(ctx, 1)
			m.weights(ctx, t, -2, -2)
		})
	}
}

func TestTheNamesOfState(t *testing.T) {
	names := func(params ...horovod.Parameter) []string {
		adam := must(optim.NewAdam(optim.Config{LearningRate: 1}))
		return slices.Sorted(maps.Keys(must(horovod.State(adam, params))))
	}
	want := []string{"__kvstore__/loss_scale", "__kvstore__/rate", "__kvstore__/state0/a", "__kvstore__/state1/a", "__kvstore__/state2/a", "a"}
	a, table := one("a"), horovod.Parameter{Name: "table", Value: tensor.New[int32](2)}
	require.Equal(t, append(want, "table"), names(table, horovod.Parameter{Name: "a", Value: a.Value}))
	require.Equal(t, append(want, "frozen", "table", "tied"),
		names(horovod.Parameter{Name: "tied", Value: a.Value, Grad: a.Grad}, a, table, horovod.Parameter{Name: "frozen", Value: floats(1)}))

	_, err := horovod.State(plainSGD(), []horovod.Parameter{one("__kvstore__/rate")})
	require.ErrorContains(t, err, "taken by the optimizer's state")
	_, err = horovod.State(nil, nil)
	require.ErrorContains(t, err, "nil")
}

// The golden file holds the state after the first three steps. It fixes the names, order and meaning of the tensors.
func TestAStoredStateResumes(t *testing.T) {
	cluster(t, 1, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		start := func() (model, *optim.Optimizer, map[string]*tensor.Tensor) {
			local := must(optim.NewAdamW(optim.Config{LearningRate: 0.001, WeightDecay: 0.1, MasterWeights: true}))
			params := []horovod.Parameter{{Name: "w", Value: tensor.Wrap([]tensor.BFloat16{tensor.ToBFloat16(1)}), Grad: floats(0)}}
			state := must(horovod.State(local, params))
			return modelWith(r, local, horovod.OptimizerConfig{LossScaling: &horovod.LossScaleConfig{GrowEvery: 2}}, params...), local, state
		}
		unbroken, local, want := start()
		assert.NoError(t, local.SetLearningRate(0.003))
		for _, g := range []float64{1, 0.5, -2} {
			unbroken.scaledPass(ctx, g)
		}
		unbroken.scaledPass(ctx, 3)

		resumed, _, got := start()
		for name, saved := range must(modelstore.Load("testdata/state.safetensors")).Tensors {
			linalg.Copy(ctx, r.e, got[name], saved)
		}
		resumed.scaledPass(ctx, 3)
		assert.NoError(t, r.e.WaitAll(ctx))
		for name := range want {
			assert.Equal(t, want[name].Buffer(), got[name].Buffer(), name)
		}
	})
}

func TestBroadcastStateLeavesOutOnlyWhatNobodySteps(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		// As in a GAN, each optimizer has the other's parameter as a frozen one.
		local, a, b := must(optim.NewAdam(optim.Config{LearningRate: 1})), one("a"), one("b")
		frozen := func(p horovod.Parameter) horovod.Parameter { return horovod.Parameter{Name: p.Name, Value: p.Value} }
		never := frozen(one("never"))
		modelWith(r, local, horovod.OptimizerConfig{}, a, frozen(b), never)
		second := modelWith(r, local, horovod.OptimizerConfig{}, frozen(a), b, never)
		moment := must(local.State("a", a.Value))[1]
		linalg.Fill(ctx, r.e, moment, float64(5+r.Rank()))
		assert.NoError(t, r.BroadcastState(ctx, local, second.params, 0))
		r.want(ctx, t, moment, 5)
		assert.NoError(t, r.e.WaitAll(ctx))
		assert.Zero(t, must(local.State("never", never.Value))[1].Version())

		// Once the broadcast has ended, the rate ties the optimizer to no engine.
		other, w := must(engine.New(engine.Config{})), floats(0)
		local.Step(ctx, other, "w", w, floats(1))
		assert.NoError(t, other.Close(ctx))
	})
}

func TestBroadcastStateTakesAParameterThatIsNoLongerFrozen(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		local, a, b := must(optim.NewAdam(optim.Config{LearningRate: 1})), one("a"), one("b")
		modelWith(r, local, horovod.OptimizerConfig{}, a, horovod.Parameter{Name: "b", Value: b.Value})
		if r.Rank() == 0 {
			linalg.Fill(ctx, r.e, must(local.State("b", b.Value))[1], 5)
		}
		// The ranks also divide the parameters over their calls differently.
		for params := range slices.Chunk([]horovod.Parameter{a, b}, 1+r.Rank()) {
			assert.NoError(t, r.BroadcastState(ctx, local, params, 0))
		}
		assert.NoError(t, r.e.WaitAll(ctx))
		r.want(ctx, t, must(local.State("b", b.Value))[1], 5)
	})
}

func TestAFailedBroadcastStateFailsOnlyTheStateOfItsParameters(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		local := plainSGD()
		m := modelWith(r, local, horovod.OptimizerConfig{}, one("w"))
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		assert.NoError(t, r.BroadcastState(cancelled, local, m.params, 0))
		assert.ErrorIs(t, r.e.WaitAll(ctx), context.Canceled)
		local.Reset("w")
		m.pass(ctx, 1)
		r.want(ctx, t, m.params[0].Value, -2)
	})
}
