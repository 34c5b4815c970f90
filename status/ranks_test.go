package status_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/status"
	"github.com/varflow/varflow/status/live"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil"
	"github.com/varflow/varflow/vars"
)

// hang runs ranks until they all stand still, and then calls look, closes release, and lets them finish.
func hang(t *testing.T, n int, rank func(ctx context.Context, r testutil.Rank, release <-chan struct{}) error, look func()) {
	synctest.Test(t, func(t *testing.T) {
		var job sync.WaitGroup
		release := make(chan struct{})
		job.Go(func() {
			testutil.Cluster(t, n, func(ctx context.Context, r testutil.Rank) error { return rank(ctx, r, release) })
		})
		defer job.Wait()
		defer close(release)
		time.Sleep(time.Second)
		look()
	})
	assert.Empty(t, status.Read().Statuses, "all has been closed")
}

// find returns the latest status of a kind on a rank.
func find(kind live.Kind, rank int) (found live.Status) {
	for _, s := range status.Read().Statuses {
		if s.Kind == kind && s.Rank == rank {
			found = s
		}
	}
	return found
}

// awaited returns the ranks of the first wait.
func awaited(s live.Status) []live.RankRange {
	if len(s.Waits) == 0 {
		return nil
	}
	return s.Waits[0].Ranks
}

func only(rank int) []live.RankRange { return []live.RankRange{{From: rank, To: rank}} }

func TestASessionNamesItsStepItsMissingRankAndItsStraggler(t *testing.T) {
	hang(t, 3, func(ctx context.Context, r testutil.Rank, release <-chan struct{}) error {
		x := tensor.New[float32](1)
		for step := 10; step < 15; step++ {
			time.Sleep(time.Duration(r.Group.Rank()%2) * time.Millisecond)
			if step == 14 && r.Group.Rank() == 2 {
				r.Engine.Push(ctx, blockedOp("load", release), vars.Write(x))
			}
			r.Session.AllReduce(horovod.WithStep(ctx, step), "x", x, x, collective.Sum)
			assert.NoError(t, r.Engine.Wait(ctx, x))
		}
		err := r.Session.Close(ctx)
		s := r.Session.Status()
		assert.Equal(t, []any{live.StateClosed, uint64(5), uint64(0), 14}, []any{s.State, s.Ended, s.Pending, *s.Step})
		return err
	}, func() {
		root, first := find(live.KindSession, 0), time.Now()
		assert.Equal(t, live.Status{
			Kind: live.KindSession, ID: root.ID, EngineID: root.EngineID, State: live.StateOpen, Size: 3, Step: new(14), Pending: 1, Ended: 4,
			Waits:      []live.Wait{{Name: "x", Phase: live.PhaseWaiting, Since: root.Waits[0].Since, Ranks: only(2)}},
			Stragglers: []live.Straggler{{Rank: 1, CameLast: 4}},
		}, root)
		other, stuck := find(live.KindSession, 1), find(live.KindSession, 2)
		assert.Equal(t, []string{"waiting x"}, brief(other))
		assert.Empty(t, awaited(other), "only the root knows")
		assert.Equal(t, uint64(4), other.CameLast)
		assert.Empty(t, stuck.Waits)
		assert.Equal(t, 13, *stuck.Step)
		for _, s := range status.Read().Statuses {
			if s.ID == stuck.EngineID {
				assert.Equal(t, []string{"running load"}, brief(s))
			}
		}
		time.Sleep(20 * time.Second)
		assert.WithinDuration(t, first, find(live.KindSession, 0).Waits[0].Since, 0)
	})
}

func TestASessionOnASplitGoesByTheRanksOfTheFirstGroup(t *testing.T) {
	hang(t, 4, func(ctx context.Context, r testutil.Rank, release <-chan struct{}) error {
		half, err := r.Group.Split(ctx, r.Group.Rank()%2, -1)
		if err != nil {
			return err
		}
		s, err := horovod.New(ctx, r.Engine, half, horovod.Config{})
		if err != nil {
			return err
		}
		x := tensor.New[float32](1)
		if r.Group.Rank() == 3 {
			<-release
		}
		s.AllReduce(ctx, "x", x, x, collective.Sum)
		return errors.Join(r.Engine.Wait(ctx, x), s.Close(ctx), half.Close())
	}, func() {
		s := find(live.KindSession, 1)
		assert.Equal(t, 4, s.Size)
		assert.Equal(t, only(3), awaited(s))
		assert.Nil(t, s.Step)
	})
}

func TestAReceiveNamesItsPeerAndAJoinIsNoWait(t *testing.T) {
	hang(t, 3, func(ctx context.Context, r testutil.Rank, release <-chan struct{}) error {
		x := tensor.New[float32](1)
		switch r.Group.Rank() {
		case 1:
			<-release
			r.Session.Send(ctx, "x", x, 2)
		case 2:
			r.Session.Recv(ctx, "x", x, 1)
			assert.NoError(t, r.Engine.Wait(ctx, x))
		}
		_, err := r.Session.Join(ctx)
		return err
	}, func() {
		assert.Equal(t, live.StateJoined, find(live.KindSession, 0).State)
		assert.Empty(t, find(live.KindSession, 0).Waits)
		assert.Equal(t, []string{"waiting x from rank 1"}, brief(find(live.KindSession, 2)))
		assert.Equal(t, only(1), awaited(find(live.KindSession, 2)))
	})
}

func TestAnOptimizerGivesTheStepOfAProgramThatNamesNone(t *testing.T) {
	testutil.Cluster(t, 2, func(ctx context.Context, r testutil.Rank) error {
		sgd, err := optim.NewSGD(optim.Config{LearningRate: 1})
		require.NoError(t, err)
		params := []horovod.Parameter{{Name: "w", Value: tensor.New[float32](1), Grad: tensor.New[float32](1)}}
		o, err := horovod.NewOptimizer(r.Session, sgd, params, horovod.OptimizerConfig{Passes: 2})
		require.NoError(t, err)
		assert.Equal(t, new(0), r.Session.Status().Step)
		graph, err := r.Engine.Record(ctx, func(ctx context.Context) error {
			o.Step(ctx)
			return nil
		})
		require.NoError(t, err)
		for range 6 {
			graph.Replay(ctx)
		}
		err = o.Wait(ctx)
		assert.Equal(t, new(3), r.Session.Status().Step)
		return err
	})
}

func TestAFailedUseIsCountedAndAnAbortIsShown(t *testing.T) {
	testutil.Cluster(t, 2, func(ctx context.Context, r testutil.Rank) error {
		x := tensor.New[float32](1 + r.Group.Rank())
		r.Session.AllReduce(ctx, "x", x, x, collective.Sum)
		assert.ErrorIs(t, r.Engine.Wait(ctx, x), collective.ErrMismatch)
		s := r.Session.Status()
		assert.Equal(t, []any{uint64(1), uint64(1)}, []any{s.Ended, s.Failed})
		assert.Empty(t, s.Stragglers)

		_ = r.Group.Barrier(ctx) // The abort may overtake its end.
		if r.Group.Rank() == 0 {
			r.Group.Abort(errors.New("out of tea"))
		}
		y := tensor.New[float32](1)
		r.Session.AllReduce(ctx, "y", y, y, collective.Sum)
		assert.Error(t, r.Engine.Wait(ctx, y))
		assert.Equal(t, live.StateFailed, r.Session.Status().State)
		assert.Contains(t, r.Session.Status().Error, "out of tea")
		return nil
	})
}

func TestARoundNamesTheWorkerThatItLacks(t *testing.T) {
	hang(t, 3, func(ctx context.Context, r testutil.Rank, release <-chan struct{}) error {
		store, err := kvstore.New(ctx, r.Engine, kvstore.Config{Group: r.Group, Servers: 1})
		if err != nil {
			return err
		}
		for round, w := 0, tensor.New[float32](1); store.IsWorker() && round < 3; round++ {
			if round == 0 {
				store.Init(ctx, "w", w)
			}
			if round == 2 && r.Group.Rank() == 1 {
				<-release
			}
			store.PushPull(ctx, "w", w, w)
			assert.NoError(t, r.Engine.Wait(ctx, w))
		}
		err = store.Close(ctx)
		assert.Equal(t, live.StateClosed, store.WithPriority(1).Status().State)
		return err
	}, func() {
		s := find(live.KindStore, 0)
		assert.Equal(t, []string{"waiting push w"}, brief(s))
		assert.Equal(t, only(1), awaited(s))
		assert.Equal(t, []any{2, 3, uint64(3)}, []any{*s.Step, s.Size, s.Ended})
		assert.Equal(t, new(1), find(live.KindStore, 1).Step)
		assert.Equal(t, live.StateClosing, find(live.KindStore, 2).State, "the server serves from its Close")
	})
}

func TestAStaleReadShowsOnItsWorkerAndItsServer(t *testing.T) {
	hang(t, 3, func(ctx context.Context, r testutil.Rank, release <-chan struct{}) error {
		store, err := kvstore.New(ctx, r.Engine, kvstore.Config{Group: r.Group, Servers: 1, Mode: kvstore.Async, MaxStaleness: 1})
		if err != nil {
			return err
		}
		if w := tensor.New[float32](1); store.IsWorker() {
			store.Init(ctx, "w", w)
			if r.Group.Rank() == 1 {
				<-release
			}
			for range 3 {
				store.Push(horovod.WithStep(ctx, 7), "w", w)
			}
			store.Pull(ctx, "w", w)
		}
		return store.Close(ctx)
	}, func() {
		worker, server := find(live.KindStore, 0), find(live.KindStore, 2)
		assert.Equal(t, []string{"waiting a server's answer"}, brief(worker))
		assert.Equal(t, only(2), awaited(worker))
		assert.Equal(t, new(7), worker.Step)
		assert.Equal(t, []live.RankRange{{From: 0, To: 1}}, awaited(server))
		time.Sleep(3 * time.Second)
		assert.Equal(t, server.Waits, find(live.KindStore, 2).Waits, "it is the same wait")
	})
}

func TestAPlainCallOfAGroupShows(t *testing.T) {
	hang(t, 3, func(ctx context.Context, r testutil.Rank, release <-chan struct{}) error {
		g, err := r.Group.Split(ctx, 0, 2-r.Group.Rank())
		if err != nil {
			return err
		}
		buf := tensor.NewBuffer(tensor.F32, 1)
		switch r.Group.Rank() {
		case 1:
			err = g.Recv(ctx, buf, 0)
		case 2:
			<-release
			err = g.Send(ctx, buf, 1)
		}
		return errors.Join(err, g.AllReduce(ctx, buf, buf, collective.Sum), g.Close())
	}, func() {
		first := find(live.KindGroup, 0)
		assert.Equal(t, []string{"waiting AllReduce, call 1"}, brief(first))
		assert.Equal(t, only(2), awaited(find(live.KindGroup, 1)))
		assert.Empty(t, find(live.KindGroup, 2).Waits, "the links of its session are no waits")
		time.Sleep(time.Second)
		assert.Equal(t, first, find(live.KindGroup, 0))
	})
}

func TestStatusesCanBeReadWhileRanksWorkAndClose(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	var reader sync.WaitGroup
	reader.Go(func() {
		ended := map[uint64]uint64{}
		for ; ctx.Err() == nil; runtime.Gosched() {
			for _, s := range status.Read().Statuses {
				assert.GreaterOrEqual(t, s.Ended, ended[s.ID], "a count of a %s has gone down", s.Kind)
				ended[s.ID] = s.Ended
			}
		}
	})
	testutil.Cluster(t, 2, func(ctx context.Context, r testutil.Rank) error {
		store, err := kvstore.New(ctx, r.Engine, kvstore.Config{Group: r.Group})
		require.NoError(t, err)
		x := tensor.New[float32](8)
		store.Init(ctx, "x", x)
		for step := range 50 {
			r.Session.AllReduce(horovod.WithStep(ctx, step), "x", x, x, collective.Sum)
			store.PushPull(ctx, "x", x, x)
			assert.NoError(t, r.Group.Barrier(ctx))
		}
		return errors.Join(r.Engine.Wait(ctx, x), store.Close(ctx))
	})
	stop()
	reader.Wait()
}
