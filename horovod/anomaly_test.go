package horovod_test

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// These say which of three ranks detect anomalies.
var (
	allDetect  = []bool{true, true, true}
	oneDetects = []bool{false, true, false}
)

// huge is finite as a float32, and twice it is not.
const huge = 3e38

func detectingCluster(t *testing.T, detects []bool, body func(ctx context.Context, t *testing.T, r rank)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, collective.RunLocal(t.Context(), len(detects), func(ctx context.Context, g *collective.Group) error {
			e := must(engine.New(engine.Config{Workers: 2, Logger: zap.NewNop(), StallWarning: -1, DetectAnomalies: detects[g.Rank()]}))
			defer e.Close(ctx)
			s := must(horovod.New(ctx, e, g, horovod.Config{}))
			body(ctx, t, rank{Session: s, e: e, g: g})
			return s.Close(ctx)
		}))
	})
}

// nextLine returns the place of the line after its call.
func nextLine() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d", file, line+1)
}

// onRank1 returns value on rank 1, and 1 on the others.
func (r rank) onRank1(value float64) float64 {
	if r.Rank() == 1 {
		return value
	}
	return 1
}

func assertAnomaly(t *testing.T, err error, text string) {
	t.Helper()
	assert.ErrorIs(t, err, horovod.ErrNotFinite)
	assert.ErrorContains(t, err, text)
}

func TestEveryRankHearsWhereANaNBegan(t *testing.T) {
	for _, detects := range [][]bool{allDetect, oneDetects} {
		detectingCluster(t, detects, func(ctx context.Context, t *testing.T, r rank) {
			bucket, hidden := tensor.New[float32](8), floats(0)
			vars.Of(hidden).SetName("hidden")
			var params []horovod.Parameter
			for i := range 8 {
				params = append(params, horovod.Parameter{Name: fmt.Sprint("w", i), Value: floats(0), Grad: bucket.Slice(i, i+1)})
			}
			m, site := plainModel(r, horovod.OptimizerConfig{}, params...), ""
			step := func(forward, last float64) error {
				site = nextLine()
				linalg.Fill(ctx, r.e, hidden, r.onRank1(forward))
				for _, p := range params {
					linalg.Copy(ctx, r.e, p.Grad, hidden)
				}
				linalg.Scale(ctx, r.e, params[7].Grad, r.onRank1(last))
				m.Step(ctx)
				return m.Wait(ctx)
			}
			err := step(math.NaN(), 1)
			assertAnomaly(t, err, `rank 1: op "fill" (`+site+`): wrote variable "hidden": NaN at [0] of float32[1] is not finite (in 8 of 8 gradients)`)
			assertAnomaly(t, step(huge, 2), "wrote a bucket of gradients: +Inf")
			assert.NoError(t, step(1, 1), "the infinity in the last slice is not the fault of the ops that write the others")
			m.weights(ctx, t, -3, -3)
		})
	}
}

func TestAGradientThatIsNotFinitePointsToTheMode(t *testing.T) {
	for detects, want := range map[bool]string{false: "set DetectAnomalies in engine.Config", true: "no op that DetectAnomalies checks"} {
		detectingCluster(t, []bool{detects}, func(ctx context.Context, t *testing.T, r rank) {
			m := plainModel(r, horovod.OptimizerConfig{}, horovod.Parameter{Name: "w", Value: floats(0), Grad: floats(float32(math.NaN()))})
			m.Step(ctx)
			assertAnomaly(t, m.Wait(ctx), want)
		})
	}
}

func TestAnOverflowOfTheOptimizersSumEndsAlikeOnAllRanks(t *testing.T) {
	for _, detects := range [][]bool{allDetect, oneDetects} {
		detectingCluster(t, detects, func(ctx context.Context, t *testing.T, r rank) {
			m := newModel(r, horovod.OptimizerConfig{})
			m.pass(ctx, huge)
			assertAnomaly(t, m.Wait(ctx), "it overflowed when the ranks' gradients were combined")
			m.pass(ctx, 1)
			m.weights(ctx, t, 7, 7)
		})
	}
}

func TestAnOverflowOfPassesNamesTheGradient(t *testing.T) {
	detectingCluster(t, oneDetects, func(ctx context.Context, t *testing.T, r rank) {
		m := plainModel(r, horovod.OptimizerConfig{Passes: 2}, one("w"))
		m.pass(ctx, r.onRank1(huge))
		m.pass(ctx, r.onRank1(huge))
		assertAnomaly(t, m.Wait(ctx), `wrote the summed gradient of "w": +Inf`)
		m.pass(ctx, 1)
		m.pass(ctx, 1)
		m.want(ctx, t, m.params[0].Value, -6)
	})
}

func TestACollectiveFailsForItsResultIfAllRanksDetect(t *testing.T) {
	detectingCluster(t, allDetect, func(ctx context.Context, t *testing.T, r rank) {
		for range 3 { // A call that has succeeded is reused, although its op has failed.
			x := floats(huge)
			site := nextLine()
			r.AllReduce(ctx, "x", x, x, collective.Sum)
			assertAnomaly(t, r.e.Wait(ctx, x), `op "allreduce x" (`+site+`): wrote`)
			r.want(ctx, t, r.sum(ctx, "x", 1), 6)
		}
		var out horovod.Output
		r.AllGather(ctx, "rows", &out, floats(float32(r.onRank1(math.NaN()))))
		assertAnomaly(t, r.e.Wait(ctx, &out), "NaN at [1] of float32[3]")
		r.AllGather(ctx, "rows", &out, floats(1))
		assert.Equal(t, []float32{1, 1, 1}, r.got(ctx, t, &out))
	})
}

func TestReplicasDoNotDriftIfOnlySomeRanksDetect(t *testing.T) {
	detectingCluster(t, oneDetects, func(ctx context.Context, t *testing.T, r rank) {
		w, grad := floats(0, 0), floats(1, huge)
		r.AllReduce(ctx, "grad", grad, grad, collective.Sum)
		assert.NoError(t, r.e.Wait(ctx, grad))
		plainSGD().Step(ctx, r.e, "w", w, grad)
		r.AllReduce(ctx, "next", grad, w, collective.Sum)
		assertAnomaly(t, r.e.Wait(ctx, grad), `last written by op "allreduce grad"`)
		assert.Equal(t, []float32{-3, float32(math.Inf(-1))}, tensor.Data[float32](w))
	})
}

func TestAnOverflowInOneShardReachesAllRanks(t *testing.T) {
	detectingCluster(t, allDetect, func(ctx context.Context, t *testing.T, r rank) {
		w, shard, grad := floats(0, 0, 0), floats(0), floats(0)
		r.ReduceScatter(ctx, "grad", grad, floats(1, huge, 1), collective.Sum)
		plainSGD().Step(ctx, r.e, "w", shard, grad)
		r.AllGatherInto(ctx, "w", w, shard)
		err := r.e.Wait(ctx, w)
		assertBlames(t, err, 1, `op "step w"`)
		assertAnomaly(t, err, `last written by op "reducescatter grad"`)
	})
}

func TestAnAnomalyTravelsDownAPipeline(t *testing.T) {
	detectingCluster(t, oneDetects, func(ctx context.Context, t *testing.T, r rank) {
		for _, value := range []float32{float32(math.NaN()), 1} {
			in, out := floats(value), floats(0)
			if r.Rank() > 0 {
				r.Recv(ctx, "x", in, r.Rank()-1)
			}
			linalg.Copy(ctx, r.e, out, in)
			if r.Rank() < 2 {
				r.Send(ctx, "x", out, r.Rank()+1)
			}
			if err := r.e.Wait(ctx, out); value == 1 || r.Rank() == 0 {
				assert.NoError(t, err)
			} else {
				assertAnomaly(t, err, `last written by op "recv x"`)
			}
		}
	})
}

func TestAnOverflowUnderLossScalingIsNoAnomalyUntilTheScaleIs1(t *testing.T) {
	for _, detects := range [][]bool{allDetect, oneDetects} {
		detectingCluster(t, detects, func(ctx context.Context, t *testing.T, r rank) {
			m := plainModel(r, horovod.OptimizerConfig{LossScaling: &horovod.LossScaleConfig{Initial: 4}}, one("w"))
			scale, loss, scaled, deeper, norm := m.LossScale(), floats(0), floats(0), floats(0), tensor.New[float64]()
			step := func(forward, backward float64) error {
				linalg.Fill(ctx, r.e, loss, r.onRank1(forward))
				r.e.Push(ctx, ops.Op{Name: "backward", Run: func(context.Context) error {
					tensor.Data[float32](scaled)[0] = float32(scale.Value() * r.onRank1(backward))
					return nil
				}}, vars.Read(scale), vars.Read(loss), vars.Write(scaled))
				linalg.Copy(ctx, r.e, deeper, scaled)
				linalg.Copy(ctx, r.e, m.params[0].Grad, deeper)
				m.Step(ctx)
				linalg.Copy(ctx, r.e, norm, m.GradNorm())
				defer r.e.Clear(ctx, scaled)
				return m.Wait(ctx)
			}
			assert.NoError(t, step(1, huge))
			assert.NoError(t, r.e.WaitAll(ctx))
			assert.Equal(t, 2.0, scale.Value())

			assertAnomaly(t, step(math.NaN(), 1), `rank 1: op "fill"`)
			assert.Equal(t, 2.0, scale.Value(), "the forward pass does not depend on the scale")

			m.pass(ctx, math.Inf(1)) // A Grad may overflow even if no op has declared the scale.
			assert.NoError(t, m.Wait(ctx))
			assert.Equal(t, 1.0, scale.Value())

			assertAnomaly(t, step(1, math.NaN()), `rank 1: op "backward"`)
			assert.NoError(t, step(1, 1))
			m.want(ctx, t, m.params[0].Value, -3)
		})
	}
}

func TestAForwardPassIsCheckedBesideAScaledSliceOfItsTensor(t *testing.T) {
	detectingCluster(t, allDetect, func(ctx context.Context, t *testing.T, r rank) {
		m := plainModel(r, horovod.OptimizerConfig{LossScaling: &horovod.LossScaleConfig{}}, one("w"))
		arena := floats(0, 0)
		activation, scaled := arena.Slice(0, 1), arena.Slice(1, 2)
		r.e.Push(ctx, ops.Op{Name: "backward", Run: func(context.Context) error {
			tensor.Data[float32](scaled)[0] = float32(math.Inf(1))
			return nil
		}}, vars.Read(m.LossScale()), vars.Overwrite(scaled))
		linalg.Fill(ctx, r.e, activation, 1)
		linalg.Copy(ctx, r.e, floats(0), scaled)
		assert.NoError(t, r.e.WaitAll(ctx), "the other slice is still scaled")

		linalg.Fill(ctx, r.e, activation, math.NaN())
		assertAnomaly(t, r.e.WaitAll(ctx), `op "fill"`)
	})
}

func TestAnUnusedGradientMayHoldAnOldAnomaly(t *testing.T) {
	detectingCluster(t, allDetect, func(ctx context.Context, t *testing.T, r rank) {
		m := newModel(r, horovod.OptimizerConfig{SkipUnused: true})
		m.backward(ctx, 1, r.onRank1(math.NaN()))
		m.Step(ctx)
		assertAnomaly(t, m.Wait(ctx), `wrote the gradient of "b": NaN`)
		linalg.Fill(ctx, r.e, m.params[0].Grad, 1)
		m.Step(ctx)
		m.weights(ctx, t, 7, 10)
	})
}
