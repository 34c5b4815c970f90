package deadlock

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine/internal/scopes"
	"github.com/varflow/varflow/engine/internal/snapshot"
	"github.com/varflow/varflow/internal/sched/dep"
)

func reachesItself(g graph, v int) bool {
	reached := make([]bool, len(g))
	for queue := slices.Clone(g[v]); len(queue) > 0; queue = queue[1:] {
		if next := queue[0]; !reached[next] {
			reached[next] = true
			queue = append(queue, g[next]...)
		}
	}
	return reached[v]
}

func TestCyclicMatchesReachability(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		g := make(graph, 1+random.IntN(30))
		for range random.IntN(2 * len(g)) {
			if from, to := random.IntN(len(g)), random.IntN(len(g)); from != to {
				g.add(from, to)
			}
		}
		want := make([]bool, len(g))
		for v := range g {
			want[v] = reachesItself(g, v)
		}
		require.Equal(t, want, g.cyclic(), "in %v", g)
	}
}

func writer(seq uint64) snapshot.Goal { return snapshot.Goal{Writers: []dep.Handle{{Seq: seq}}} }

func begin(d *Detector, w Wait) *Wait {
	w.Found = make(chan struct{}, 1)
	d.Begin(&w)
	return &w
}

// pass moves the bubble's clock, and lets the checks that are then due finish.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestDetectorFindsExactlyTheWaitsOnACycle(t *testing.T) {
	outer := scopes.New(nil)
	ops := []snapshot.Op{
		{Seq: 1, Successors: []uint64{4}},
		{Seq: 2, Scope: scopes.New(outer)},
		{Seq: 3, Caller: 77},
		{Seq: 4},
	}
	for name, c := range map[string]struct{ onCycle, others []Wait }{
		"a chain":                 {others: []Wait{{WorkerOp: 1, Goal: writer(2)}, {WorkerOp: 2, Goal: writer(3)}}},
		"an op that has ended":    {others: []Wait{{WorkerOp: 4, Goal: writer(9)}}},
		"a successor":             {onCycle: []Wait{{WorkerOp: 1, Goal: writer(4)}}},
		"the turn of a successor": {onCycle: []Wait{{WorkerOp: 1, Goal: snapshot.Goal{Turn: dep.Handle{Seq: 4}}}}},
		"all ops": {
			onCycle: []Wait{{WorkerOp: 1, Goal: snapshot.Goal{All: true}}},
			others:  []Wait{{Goroutine: 78, Goal: snapshot.Goal{All: true}}},
		},
		"an outer scope and a Do": {onCycle: []Wait{
			{Goroutine: 77, Goal: snapshot.Goal{Scope: outer}}, {WorkerOp: 2, Goal: writer(3)},
		}},
		"a wait behind a cycle": {
			onCycle: []Wait{{WorkerOp: 1, Goal: writer(2)}, {WorkerOp: 2, Goal: writer(1)}},
			others:  []Wait{{Goroutine: 77, Goal: writer(1)}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := New(func() *snapshot.Snapshot { return snapshot.New(slices.Clone(ops)) })
				// The waits begin one at a time, so the last closes a cycle among some that have been checked.
				var waits []*Wait
				for _, w := range slices.Concat(c.others, c.onCycle) {
					waits = append(waits, begin(d, w))
					pass(delay)
				}
				for i, w := range waits {
					want := i >= len(c.others)
					require.Equal(t, want, len(w.Found) == 1, "wait %d", i)
					require.Equal(t, want, d.End(w), "wait %d", i)
					require.Empty(t, w.Found, "End leaves the channel ready for another wait")
				}
			})
		})
	}
}

func TestDetectorTakesASnapshotOnlyWhenACycleMayHaveFormed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var snapshots atomic.Int32
		d := New(func() *snapshot.Snapshot {
			snapshots.Add(1)
			return snapshot.New(nil)
		})
		requireSnapshots := func(want int32, reason string) {
			t.Helper()
			pass(time.Hour)
			require.Equal(t, want, snapshots.Swap(0), reason)
		}

		for range 10 {
			short := begin(d, Wait{Goal: writer(1)})
			pass(delay - 1)
			d.End(short)
		}
		requireSnapshots(0, "short waits are not checked")

		begin(d, Wait{Goal: writer(1)})
		inScope := begin(d, Wait{Goal: snapshot.Goal{Scope: scopes.New(nil)}})
		requireSnapshots(1, "one check covers all waits, however long they last")

		d.NoteScopedPush()
		d.NoteScopedPush()
		requireSnapshots(1, "the awaited scope may have grown")

		d.End(inScope)
		d.NoteScopedPush()
		requireSnapshots(0, "no scope is awaited")

		begin(d, Wait{Goal: writer(1)})
		d.Stop()
		requireSnapshots(0, "the detector has been stopped")
	})
}

func TestAWaitThatEndsDuringTheSnapshotBreaksItsCycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		taken := make(chan *snapshot.Snapshot)
		d := New(func() *snapshot.Snapshot { return <-taken })
		first := begin(d, Wait{WorkerOp: 1, Goal: writer(2)})
		second := begin(d, Wait{WorkerOp: 2, Goal: writer(1)})
		pass(delay)

		// Waits are pooled, so another may begin in the same memory.
		require.False(t, d.End(first))
		first.Goal = writer(3)
		d.Begin(first)
		taken <- snapshot.New([]snapshot.Op{{Seq: 1}, {Seq: 2}, {Seq: 3}})
		synctest.Wait()
		require.False(t, d.End(first))
		require.False(t, d.End(second))
	})
}
