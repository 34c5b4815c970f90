package horovod_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops/optim"
)

func TestJoinReturnsARankThatTookTheLastStep(t *testing.T) {
	// With 20 ranks, some are two levels down the tree.
	for _, c := range []struct{ ranks, ahead, late int }{{2, 0, 1}, {2, 1, 0}, {2, 1, 1}, {20, 19, 1}} {
		cluster(t, c.ranks, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
			m, steps := plainModel(r, horovod.OptimizerConfig{}, one("w")), 3
			if r.Rank() == c.ahead {
				steps = 4
			}
			for range steps {
				m.pass(ctx, 1)
			}
			if r.Rank() == c.late {
				time.Sleep(200 * time.Millisecond)
			}
			if r.Rank() != c.ahead {
				for range 5 {
					r.sum(ctx, "metric", 1) // more calls than a step has, and no newer weights
				}
			}
			newest, err := r.Join(ctx)
			assert.NoError(t, err)
			assert.Equal(t, c.ahead, newest)
			r.BroadcastParameters(ctx, m.params, newest)
			r.want(ctx, t, m.params[0].Value, -float32(3*c.ranks+1))
		})
	}
}

func TestJoinReturnsARankThatMadeTheLastCall(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		for ahead := range 2 {
			if r.sum(ctx, "x", 1); r.Rank() == ahead {
				r.sum(ctx, "x", 1)
			} else {
				time.Sleep(time.Second)
			}
			assert.Equal(t, ahead, must(r.Join(ctx)))
		}
	})
}

func TestASecondCallOfJoinGetsTheFirstOnesResult(t *testing.T) {
	for _, callsAgain := range []bool{true, false} {
		cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
			if r.Rank() == 0 {
				short, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()
				_, err := r.Join(short)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
			}
			time.Sleep(2 * time.Second) // rank 1 joins after rank 0 has given up, and before it calls again
			if r.Rank() == 1 || callsAgain {
				assert.Equal(t, 1, must(r.Join(ctx)))
			}
			r.want(ctx, t, r.sum(ctx, "x", 1), 3)

			if r.Rank() == 0 {
				r.want(ctx, t, r.sum(ctx, "x", 1), 1)
			}
			assert.Equal(t, 0, must(r.Join(ctx)), "a new join")
		})
	}
}

func TestAUseThatGaveUpOnARankDoesNotOutlastItsJoin(t *testing.T) {
	cluster(t, 2, horovod.Config{StallTimeout: time.Minute}, func(ctx context.Context, t *testing.T, r rank) {
		if r.Rank() == 0 {
			assert.ErrorIs(t, r.e.Wait(ctx, r.sum(ctx, "x", 1)), horovod.ErrStalled)
		} else {
			time.Sleep(time.Hour)
		}
		assert.Equal(t, 0, must(r.Join(ctx)))
		r.want(ctx, t, r.sum(ctx, "x", 1), 3)
	})
}

func TestJoinFlushesAPartialWindow(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		m := plainModel(r, horovod.OptimizerConfig{Passes: 4}, one("w"))
		for range []int{6, 9}[r.Rank()] {
			m.pass(ctx, 1)
		}
		r.BroadcastParameters(ctx, m.params, must(r.Join(ctx)))
		r.want(ctx, t, m.params[0].Value, -15)
		for range 4 {
			r.want(ctx, t, m.params[0].Value, -15)
			m.pass(ctx, 1)
		}
		r.want(ctx, t, m.params[0].Value, -23)
		assert.Zero(t, r.logs.Len(), "plain SGD needs no BroadcastState")
	})
}

func TestStateThatWasNotBroadcastAfterAJoinIsWarnedOf(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		m := modelWith(r, must(optim.NewAdam(optim.Config{LearningRate: 1})), horovod.OptimizerConfig{}, one("w"))
		for range 1 + r.Rank() {
			m.pass(ctx, 1)
		}
		r.BroadcastParameters(ctx, m.params, must(r.Join(ctx)))
		m.pass(ctx, 1)
		m.pass(ctx, 1)
		assert.NoError(t, m.Wait(ctx))
		assert.Equal(t, 1, r.logs.FilterMessageSnippet("call BroadcastState").Len())
	})
}

func TestJoinDoesNotFlushAnOptimizerThatWasReplaced(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		w := one("w")
		plainModel(r, horovod.OptimizerConfig{Passes: 4}, w).pass(ctx, 100)
		plainModel(r, horovod.OptimizerConfig{Passes: 4}, w).pass(ctx, 1)
		must(r.Join(ctx))
		r.want(ctx, t, w.Value, -2)
	})
}

func TestAFullEngineHoldsNoCallPastItsContext(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		e := must(engine.New(engine.Config{MaxPending: 1, StallWarning: -1}))
		defer e.Close(ctx)
		r.e, r.Session = e, must(horovod.New(ctx, e, r.g, horovod.Config{}))
		defer r.Close(ctx)
		if r.Rank() == 0 {
			time.Sleep(time.Hour)
			return
		}
		local, start := plainSGD(), time.Now()
		m := modelWith(r, local, horovod.OptimizerConfig{Passes: 2}, one("w"))
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		assert.NoError(t, r.BroadcastState(short, local, m.params, 0))
		for range 3 {
			m.Step(short)
		}
		_, err := r.Join(short)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(start))
	})
}
