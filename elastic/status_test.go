package elastic_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/status"
	"github.com/varflow/varflow/status/live"
)

// status finds the rank's among those of the test's process. It is zero unless the rank is in Run.
func (r *rank) status() live.Status {
	for _, s := range status.Read().Statuses {
		if s.Kind == live.KindElastic && s.EngineID == r.engine.Status().ID {
			return s
		}
	}
	return live.Status{}
}

// awaitStatus returns once the rank is in a state, with a wait of this name.
func (r *rank) awaitStatus(state live.State, awaited string) (s live.Status) {
	r.t.Helper()
	require.EventuallyWithT(r.t, func(t *assert.CollectT) {
		s = r.status()
		assert.Equal(t, state, s.State)
		if assert.Len(t, s.Waits, 1) {
			assert.Equal(t, awaited, s.Waits[0].Name)
		}
	}, patience, time.Millisecond)
	return s
}

func TestTheStatusOfMembersOfASpareAndOfARegroup(t *testing.T) {
	j := newJob(t, 2, 2)
	j.cfg.MaxRanks = 2
	ranks := j.newRanks(4)
	survivor, stuck, spare, latecomer := ranks[0], ranks[1], ranks[2], ranks[3]

	dies := make(chan struct{})
	stuck.start(func(ctx context.Context, v *elastic.View) error {
		if err := stuck.trainWhile(ctx, v, upTo(3)); err != nil {
			return err
		}
		// It gives its share of step 3, and never votes.
		linalg.Fill(ctx, stuck.engine, stuck.batch, float64(shareOf(3, v.Rank(), v.Size())))
		v.Session().AllReduce(ctx, "batch", stuck.batch, stuck.batch, collective.Sum)
		<-dies
		return stuck.die(ctx)
	})
	var firstView atomic.Pointer[elastic.View]
	survivor.start(func(ctx context.Context, v *elastic.View) error {
		firstView.CompareAndSwap(nil, v)
		return survivor.trainWhile(ctx, v, upTo(5))
	})
	voting := survivor.awaitStatus(live.StateOpen, "the vote on step 3")
	assert.Equal(t, []any{1, 2, 3, survivor.engine.Status().ID}, []any{voting.View, voting.Size, *voting.Step, voting.EngineID})
	assert.Equal(t, voting.Waits, firstView.Load().Status().Waits, "it is the same wait")

	waiting := spare.startSteps(upTo(5)).awaitStatus(live.StateSpare, "a place in a view")
	assert.Equal(t, -1, waiting.Rank)
	assert.Nil(t, waiting.Step)
	spare.leave(nil)
	require.ErrorIs(t, spare.wait(), context.Canceled)

	close(dies)
	require.Error(t, stuck.wait())
	assert.Equal(t, new(3), survivor.awaitStatus(live.StateRegrouping, "more processes").Step)

	latecomer.startSteps(upTo(5))
	survivor.finishes()
	latecomer.finishes()
	assert.Zero(t, survivor.status())
	s := firstView.Load().Status()
	assert.Equal(t, []any{live.StateClosed, 2, 5}, []any{s.State, s.View, *s.Step})
	assert.Empty(t, s.Waits)
}
