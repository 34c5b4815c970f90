package snapshot_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine/internal/scopes"
	"github.com/varflow/varflow/engine/internal/snapshot"
	"github.com/varflow/varflow/internal/sched/dep"
)

func TestDescriptions(t *testing.T) {
	x, y := dep.NewVar("x"), dep.NewVar("y")
	readX, writeY := dep.NewAccess(x, dep.Read), dep.NewAccess(y, dep.Write)
	outer := scopes.New(nil)
	// Op 4 has ended, and the rest come in no order.
	s := snapshot.New([]snapshot.Op{
		{Seq: 6, Name: "sum", Accesses: []dep.Access{readX, writeY}, Successors: []uint64{7}},
		{Seq: 1, Name: "load", Pool: "io", Accesses: []dep.Access{readX, writeY}, Successors: []uint64{4, 6}},
		{Seq: 2, Name: "fetch", Pool: "cpu", Kind: snapshot.Async, Successors: []uint64{6}},
		{Seq: 3, Name: "spin", Pool: "cpu"},
		{Seq: 7, Name: "save", Scope: scopes.New(outer)},
		{Seq: 5, Name: "log", Pool: "cpu", Queued: true},
	})
	const (
		load  = `op "load" (running)`
		fetch = `op "fetch" (async, not done)`
		spin  = `op "spin" (running)`
		log   = `op "log" (ready, in line for cpu)`
	)
	require.Equal(t, []string{load, fetch, spin}, s.Started())
	require.Equal(t, []string{log}, s.Ready())
	require.Equal(t, []string{`op "sum" waits for op "load" on variable "y"`, `op "save" waits for op "sum"`}, s.Waiting())

	writer := func(seq uint64) snapshot.Goal { return snapshot.Goal{Writers: []dep.Handle{{Seq: seq}}} }
	require.Equal(t, []string{load, fetch, spin, log}, s.Holders(snapshot.Goal{All: true}))
	require.Equal(t, []string{load, fetch}, s.Holders(writer(7)))
	require.Equal(t, []string{load, fetch}, s.Holders(snapshot.Goal{Scope: outer}))
	require.Equal(t, []string{load, fetch}, s.Holders(snapshot.Goal{Turn: dep.Handle{Seq: 6}}))
	require.Equal(t, []string{log, spin}, s.Holders(writer(5)), "spin has the worker that log needs")
	require.Empty(t, s.Holders(writer(4)))
}

func TestALongListEndsInACount(t *testing.T) {
	lines := snapshot.New(make([]snapshot.Op, 25)).Started()
	require.Equal(t, []string{"15 more"}, lines[10:])
}

func TestRationRestsInProportionToTheWorkUpToALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for work, rest := range map[time.Duration]time.Duration{
			time.Millisecond: 50 * time.Millisecond,
			time.Minute:      5 * time.Second,
		} {
			var r snapshot.Ration
			refused := func() { t.Error("a call that should be refused has run") }
			require.True(t, r.Try(func() {
				require.False(t, r.Try(refused))
				time.Sleep(work)
			}))
			time.Sleep(rest - time.Nanosecond)
			require.False(t, r.Try(refused))
			time.Sleep(time.Nanosecond)
			require.True(t, r.Try(func() {}))
		}
	})
}
