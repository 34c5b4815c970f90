package kvstore_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/replaytest"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestReplayedCallsAreNewRounds(t *testing.T) {
	for name, c := range map[string]struct {
		ranks int
		cfg   kvstore.Config
	}{
		"local":      {1, kvstore.Config{}},
		"sync":       {2, kvstore.Config{}},
		"dedicated":  {3, kvstore.Config{Servers: 1}},
		"allreduce":  {2, kvstore.Config{Mode: kvstore.AllReduce}},
		"compressed": {2, kvstore.Config{Compression: kvstore.TwoBit(0.5)}},
		"async":      {2, kvstore.Config{Mode: kvstore.Async, MaxStaleness: 1, Servers: 1}}, // one worker, so that timing decides nothing
	} {
		t.Run(name, func(t *testing.T) {
			c.cfg.Updater = perRank
			run := func(replaying ...int) (histories [2][]string) {
				cluster(t, c.ranks, c.cfg, func(ctx context.Context, w worker) {
					histories[w.g.Rank()] = useEveryCall(ctx, w, slices.Contains(replaying, w.g.Rank()))
				})
				return histories
			}
			want := run()
			require.Equal(t, want, run(0), "one worker replays")
			require.Equal(t, want, run(0, 1), "all workers replay")
		})
	}
}

// useEveryCall records before its keys exist. Its rounds overlap, and meet a failure, a change of rate and a second Init.
func useEveryCall(ctx context.Context, w worker, replays bool) []string {
	matrix := func() *tensor.Tensor { return filled(1, 3, 2) }
	first, grad, weights, pulled, twin, someRows := matrix(), matrix(), matrix(), matrix(), matrix(), matrix()
	row, gathered, indices := filled(1, 1, 2), filled(1, 1, 2), tensor.Wrap([]int32{int32(w.g.Rank())})
	begin := replaytest.RecordIf(w.t, replays, w.e, func(ctx context.Context) {
		w.Broadcast(ctx, "w", weights, first)
		w.Init(ctx, "sum", first)
		w.InitTable(ctx, "rows", tensor.F32, 3, 2)
	})
	step := replaytest.RecordIf(w.t, replays, w.e, func(ctx context.Context) {
		w.WithPriority(1).PushPull(ctx, "w", weights, grad)
		values, outs := []*tensor.Tensor{grad, first}, []*tensor.Tensor{pulled, twin}
		w.Push(ctx, "sum", values...)
		w.Pull(ctx, "sum", outs...)
		clear(values) // The caller may reuse its slices.
		clear(outs)
		w.PushRows(ctx, "rows", row, indices)
		w.PullRows(ctx, "rows", someRows, indices)
		w.WithKeepOnFailure().LookUpRows(ctx, "w", gathered, indices)
	})

	var history replaytest.History
	for _, rate := range []float64{0.5, 0.125} {
		assert.NoError(w.t, w.Barrier(ctx))
		assert.NoError(w.t, w.SetLearningRate(ctx, rate))
		begin(ctx)
		release := replaytest.Hold(ctx, w.e, grad)
		for i := range 4 {
			linalg.Fill(ctx, w.e, grad, float64(i-w.g.Rank())-0.75)
			if i == 1 && w.g.Rank() == 0 {
				w.e.Push(ctx, ops.Op{Name: "backward", Invalid: errBoom}, vars.Write(grad))
			}
			step(ctx)
			history.Note(ctx, w.e, weights, pulled, twin, someRows, gathered)
		}
		release()
	}
	return history.Finish(ctx, w.e)
}

func TestSeveralGoroutinesReplayOnePush(t *testing.T) {
	ctx, f := start(t, adding)
	f.Init(ctx, "w", scalar(0))
	replay := replaytest.Record(t, f.e, func(ctx context.Context) { f.Push(ctx, "w", scalar(1), scalar(2)) })
	var replayers sync.WaitGroup
	for range 8 {
		replayers.Go(func() { replay(ctx) })
	}
	replayers.Wait()
	f.want("w", 24)
}

func TestAReplayFindsTheKeyAsItIsThen(t *testing.T) {
	ctx, f := start(t, nil)
	out := scalar(0)
	replay := replaytest.Record(t, f.e, func(ctx context.Context) { f.Pull(ctx, "w", out) })
	outcome := func() error {
		replay(ctx)
		return f.e.Wait(ctx, out)
	}
	require.ErrorIs(t, outcome(), kvstore.ErrUnknownKey)
	f.Init(ctx, "w", scalar(1))
	require.NoError(t, outcome())
	require.NoError(t, f.Close(ctx))
	require.ErrorIs(t, outcome(), kvstore.ErrClosed)
}

func TestBlockingCallsFailRecordAndLeaveTheWorkerInStep(t *testing.T) {
	cluster(t, 2, kvstore.Config{Updater: twice}, func(ctx context.Context, w worker) {
		w.Init(ctx, "w", filled(0, 2))
		if w.g.Rank() == 1 {
			replaytest.Refused(w.t, w.e, "Store.Barrier", w.Barrier)
			replaytest.Refused(w.t, w.e, "Store.Close", w.Close)
			replaytest.Refused(w.t, w.e, "Store.Restore", func(ctx context.Context) error {
				return w.Restore(ctx, map[string]*tensor.Tensor{"w": filled(9, 5)})
			})
			replaytest.Refused(w.t, w.e, "Store.Snapshot", func(ctx context.Context) error {
				_, err := w.Snapshot(ctx)
				return err
			})
		}
		w.Push(ctx, "w", filled(1, 2))
		w.holds(ctx, "w", 4, 2)
		assert.NoError(w.t, w.Barrier(ctx))
	})
}
