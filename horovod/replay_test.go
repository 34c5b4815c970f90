package horovod_test

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/internal/testsupport/replaytest"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// requireSameWhenReplayed runs a program on three ranks, of which none, some or all replay, and compares what it returns.
func requireSameWhenReplayed(t *testing.T, program func(ctx context.Context, t *testing.T, r rank, replays bool) []string) {
	t.Helper()
	run := func(replaying ...int) (histories [3][]string) {
		cluster(t, len(histories), horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
			histories[r.Rank()] = program(ctx, t, r, slices.Contains(replaying, r.Rank()))
		})
		return histories
	}
	want := run()
	require.Equal(t, want, run(1), "one rank replays")
	require.Equal(t, want, run(0, 1, 2), "all ranks replay")
}

func TestReplayedCollectivesAreNewUses(t *testing.T) {
	requireSameWhenReplayed(t, func(ctx context.Context, t *testing.T, r rank, replays bool) []string {
		vector := func() *tensor.Tensor { return tensor.New[float32](3) }
		x, sum, grouped, copied, table, misfit, reached := vector(), vector(), vector(), vector(), vector(), floats(0), floats(0)
		share, rows, indices := floats(0), floats(0, 0), tensor.Wrap([]int32{8, int32(r.Rank())})
		gathered, exchanged := new(horovod.Output), new(horovod.Output)
		allRows, myRows, whole, passed := tensor.New[float32](9), vector(), vector(), vector()
		unpack := func(ctx context.Context, dst *tensor.Tensor, src *horovod.Output) {
			r.e.Push(ctx, ops.Op{Name: "unpack", Run: func(context.Context) error {
				copy(dst.Buffer().Bytes(), src.Tensor().Buffer().Bytes())
				return nil
			}}, vars.Read(src), vars.Overwrite(dst))
		}
		step := replaytest.RecordIf(t, replays, r.e, func(ctx context.Context) {
			dsts, srcs, counts := []*tensor.Tensor{grouped}, []*tensor.Tensor{x}, []int{1, 1, 1}
			opts, over := []horovod.Option{horovod.Prescale(2)}, []vars.Ref{reached}
			params := []horovod.Parameter{{Name: "table", Value: table}}
			r.AllReduce(ctx, "sum", sum, x, collective.Sum, opts...)
			r.AllReduce(ctx, "misfit", misfit, x, collective.Sum)
			r.GroupedAllReduce(ctx, "grouped", dsts, srcs, collective.Max)
			r.Broadcast(ctx, "copied", copied, x, 2)
			r.ReduceScatter(ctx, "share", share, x, collective.Sum)
			r.AllGatherInto(ctx, "whole", whole, share)
			r.Send(ctx, "passed", x, (r.Rank()+1)%3)
			r.Recv(ctx, "passed", passed, (r.Rank()+2)%3)
			r.AllGather(ctx, "gathered", gathered, x)
			unpack(ctx, allRows, gathered)
			r.AllToAll(ctx, "exchanged", exchanged, x, counts)
			unpack(ctx, myRows, exchanged)
			r.Gather(ctx, "rows", rows, x, indices)
			r.Scatter(ctx, "table", table, rows, indices)
			r.BroadcastParameters(ctx, params, 0)
			r.Barrier(ctx, "reached", over...)

			// The caller may reuse its slices.
			dsts[0], srcs[0], counts[0], opts[0], over[0], params[0].Value = nil, nil, 0, nil, nil, nil
		})

		var history replaytest.History
		release := replaytest.Hold(ctx, r.e, x)
		for i := range 5 {
			linalg.Fill(ctx, r.e, x, float64(10*i+r.Rank()))
			if i == 2 && r.Rank() == 2 {
				r.fail(ctx, x)
			}
			step(ctx)
			history.Note(ctx, r.e, sum, misfit, grouped, copied, share, whole, passed, allRows, myRows, rows, table, reached)
		}
		release()
		return history.Finish(ctx, r.e)
	})
}

func TestAReplayThatTheEngineRefusesTellsTheOtherRanks(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		x, sum := floats(1), floats(0)
		replay := replaytest.Record(t, r.e, func(ctx context.Context) { r.AllReduce(ctx, "sum", sum, x, collective.Sum) })
		replay(ctx)
		r.want(ctx, t, sum, 2)
		if r.Rank() == 1 {
			r.e.Free(ctx, x, nil)
		}
		replay(ctx)
		assert.ErrorIs(t, r.e.Wait(ctx, sum), engine.ErrFreed)
	})
}

func TestAReplayAfterCloseFails(t *testing.T) {
	cluster(t, 1, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		x := floats(1)
		replay := replaytest.Record(t, r.e, func(ctx context.Context) { r.AllReduce(ctx, "x", x, x, collective.Sum) })
		assert.NoError(t, r.Close(ctx))
		replay(ctx)
		assert.ErrorIs(t, r.e.Wait(ctx, x), horovod.ErrClosed)
	})
}

// The uses of a barrier with no variables are all alike, so they need no order.
func TestSeveralGoroutinesReplayOneCollective(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		replay := replaytest.Record(t, r.e, func(ctx context.Context) { r.Barrier(ctx, "met") })
		var replayers sync.WaitGroup
		for range 8 {
			replayers.Go(func() { replay(ctx) })
		}
		replayers.Wait()
		assert.NoError(t, r.e.WaitAll(ctx))
	})
}

func TestReplayedTrainingIsTheSameTraining(t *testing.T) {
	for name, cfg := range map[string]horovod.OptimizerConfig{
		"plain":        {},
		"passes":       {Passes: 3, ReduceOp: collective.Average},
		"skip unused":  {SkipUnused: true},
		"loss scaling": {LossScaling: &horovod.LossScaleConfig{Initial: 8, GrowEvery: 2}, ClipNorm: 5},
		"everything":   {Passes: 2, SkipUnused: true, LossScaling: &horovod.LossScaleConfig{Initial: 8, GrowEvery: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			requireSameWhenReplayed(t, func(ctx context.Context, t *testing.T, r rank, replays bool) []string {
				return trainThroughMishaps(ctx, t, r, cfg, replays)
			})
		})
	}
}

// trainThroughMishaps pushes all its steps before any runs. They meet a failure, an overflow, a cancellation, an unused
// parameter, a change of rate and a flush.
func trainThroughMishaps(ctx context.Context, t *testing.T, r rank, cfg horovod.OptimizerConfig, replays bool) []string {
	local := must(optim.NewAdam(optim.Config{LearningRate: 0.1, Schedule: optim.Cosine(20)}))
	params, input := []horovod.Parameter{one("a"), one("b")}, floats(0)
	o, state := must(horovod.NewOptimizer(r.Session, local, params, cfg)), must(horovod.State(local, params))
	stepOn := func(used ...horovod.Parameter) func(context.Context) {
		return replaytest.RecordIf(t, replays, r.e, func(ctx context.Context) {
			for _, p := range used {
				// This is a Write, so that only Step's using the Grad up lets it heal.
				r.e.Push(ctx, ops.Op{Name: "backward", Run: func(context.Context) error {
					grad := tensor.Data[float32](input)[0] + tensor.Data[float32](p.Value)[0]
					tensor.Data[float32](p.Grad)[0] = grad * float32(o.LossScale().Value())
					return nil
				}}, vars.Read(input), vars.Read(p.Value), vars.Read(o.LossScale()), vars.Write(p.Grad))
			}
			o.Step(ctx)
		})
	}
	full, partial := stepOn(params...), stepOn(params[0])
	flush := replaytest.RecordIf(t, replays, r.e, func(ctx context.Context) { o.Flush(ctx) })
	ended, cancel := context.WithCancel(ctx)
	cancel()

	var history replaytest.History
	release := replaytest.Hold(ctx, r.e, input)
	for i := range 17 {
		linalg.Fill(ctx, r.e, input, float64(i-r.Rank()))
		switch {
		case i == 1 && r.Rank() == 1:
			r.fail(ctx, input)
		case i == 4 && r.Rank() == 2:
			linalg.Fill(ctx, r.e, input, math.Inf(1))
		case i == 7:
			assert.NoError(t, local.SetLearningRate(0.5))
		}
		switch {
		case i == 8 || i == 9 || (i == 10 && r.Rank() == 1):
			partial(ctx)
		case i == 13 && r.Rank() == 1:
			full(ended)
		default:
			full(ctx)
		}
		if i == 6 || i == 16 {
			flush(ctx)
		}
		history.Note(ctx, r.e, params[0].Grad, params[1].Grad, o.GradNorm())
		for _, name := range slices.Sorted(maps.Keys(state)) {
			history.Note(ctx, r.e, state[name])
		}
	}
	release()
	assert.NoError(t, o.Wait(ctx))
	return history.Finish(ctx, r.e)
}

func TestJoinFlushesReplayedPassesAndNotRecordedOnes(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		p := horovod.Parameter{Name: "w", Value: floats(0), Grad: floats(0)}
		o := must(horovod.NewOptimizer(r.Session, plainSGD(), []horovod.Parameter{p}, horovod.OptimizerConfig{Passes: 4}))
		replay := replaytest.Record(t, r.e, func(ctx context.Context) {
			linalg.Fill(ctx, r.e, p.Grad, 1)
			o.Step(ctx)
		})
		for range 1 + r.Rank() {
			replay(ctx)
		}
		_, err := r.Join(ctx)
		assert.NoError(t, err)
		r.want(ctx, t, p.Value, -3)
	})
}

func TestAReplayedBroadcastStateSendsTheStateOfTheMoment(t *testing.T) {
	requireSameWhenReplayed(t, func(ctx context.Context, t *testing.T, r rank, replays bool) []string {
		local, p := must(optim.NewSGD(optim.Config{LearningRate: 1, Momentum: 0.5})), one("w")
		broadcast := replaytest.RecordIf(t, replays, r.e, func(ctx context.Context) {
			params := []horovod.Parameter{p}
			assert.NoError(t, r.BroadcastState(ctx, local, params, 1))
			clear(params)
		})
		var history replaytest.History
		for i := range 3 {
			local.Reset("w")
			assert.NoError(t, local.SetLearningRate(float64(1+i+r.Rank())))
			local.Step(ctx, r.e, "w", p.Value, floats(float32(r.Rank())))
			broadcast(ctx)
			history.Note(ctx, r.e, append(must(local.State("w", p.Value)), stepper.Of(local).Rate.Tensor)...)
			assert.NoError(t, r.e.WaitAll(ctx))
		}
		return history.Finish(ctx, r.e)
	})
}

func TestNoErrorOfARecordedBroadcastStateIsLost(t *testing.T) {
	cluster(t, 1, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		local, params := must(optim.NewAdam(optim.Config{LearningRate: 1})), []horovod.Parameter{one("w")}
		broadcast := func(ctx context.Context) error { return r.BroadcastState(ctx, local, params, 0) }
		graph := must(r.e.Record(ctx, broadcast))

		_, err := local.State("w", floats(1, 2, 3))
		assert.NoError(t, err, "recording has made no state")
		graph.Replay(ctx)
		assert.ErrorContains(t, r.e.WaitAll(ctx), "but its state is")
		_, err = r.e.Record(ctx, broadcast)
		assert.ErrorContains(t, err, "but its state is")
	})
}

func TestBlockingCallsFailRecordAndLeaveTheRankInStep(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		p := horovod.Parameter{Name: "w", Value: floats(0), Grad: floats(1)}
		o := must(horovod.NewOptimizer(r.Session, plainSGD(), []horovod.Parameter{p}, horovod.OptimizerConfig{Passes: 2}))
		o.Step(ctx)
		if r.Rank() == 1 {
			for name, call := range map[string]func(context.Context) error{
				"Optimizer.Wait": o.Wait,
				"Session.Close":  r.Close,
				"Session.Join":   func(ctx context.Context) error { return errorOf(r.Join(ctx)) },
				"Session.AllReduceBuffers": func(ctx context.Context) error {
					return r.AllReduceBuffers(ctx, "x", []tensor.Buffer{floats(1).Buffer()}, collective.Sum)
				},
				"horovod.BroadcastValue": func(ctx context.Context) error { return errorOf(horovod.BroadcastValue(ctx, r.Session, "x", 1, 0)) },
				"horovod.New":            func(ctx context.Context) error { return errorOf(horovod.New(ctx, r.e, r.g, horovod.Config{})) },
			} {
				replaytest.Refused(t, r.e, name, call)
			}
		}
		o.Step(ctx)
		r.want(ctx, t, p.Value, -4)
		r.want(ctx, t, r.sum(ctx, "x", 1), 3)
		assert.NoError(t, r.g.Barrier(ctx))
	})
}

func errorOf[T any](_ T, err error) error { return err }
