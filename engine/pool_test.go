package engine_test

import (
	"context"
	"math"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func TestBadConfig(t *testing.T) {
	failing := func(fail func()) engine.Config {
		return engine.Config{Pools: map[string]engine.Pool{"gpu": {Workers: 3, Init: func(worker int) error {
			if worker == 1 {
				fail()
				return errBoom
			}
			return nil
		}}}}
	}
	for text, cfg := range map[string]engine.Config{
		"the default pool has -1 workers": {Workers: -1},
		`pool "io" has 1000000 workers`:   {Pools: map[string]engine.Pool{"io": {Workers: 1e6}}},
		"two sizes":                       {Workers: 1, Pools: map[string]engine.Pool{"": {Workers: 2}}},
		"unknown schedule 9":              {Schedule: 9},
		`worker 1 of pool "gpu": boom`:    failing(func() {}),
		"panic: ouch":                     failing(func() { panic("ouch") }),
		"Goexit":                          failing(runtime.Goexit),
	} {
		_, err := engine.New(cfg)
		require.ErrorContains(t, err, text)
	}
	goleak.VerifyNone(t)
}

func TestPoolsAreIndependent(t *testing.T) {
	e := start(t, engine.Config{Workers: 1, Pools: map[string]engine.Pool{"io": {}}})
	v := vars.New("v")
	for i := range 100 {
		e.Push(bg, ops.Op{Run: noop.Run, Pool: []string{"", "io"}[i%2]}, vars.Write(v))
	}
	require.NoError(t, e.Wait(bg, v))
	defer occupy(bg, e, "hog")()
	e.Push(bg, ops.Op{Run: noop.Run, Pool: "io"}, vars.Write(v))
	require.NoError(t, e.Wait(bg, v))
}

func TestAReplacedWorkerRunsInit(t *testing.T) {
	results := []error{nil, errBoom, nil}
	e := start(t, engine.Config{Workers: 1, Pools: map[string]engine.Pool{"": {Init: func(int) error {
		err := results[0]
		results = results[1:]
		return err
	}}}})
	e.Push(bg, doing("exit", runtime.Goexit))
	require.Error(t, e.WaitAll(bg))
	e.Push(bg, never(t, "without Init"))
	requireFailure(t, e.WaitAll(bg), "without Init", errBoom)
	e.Push(bg, noop)
	require.NoError(t, e.WaitAll(bg))
	require.Empty(t, results)
}

func TestHigherPriorityFirst(t *testing.T) {
	for _, released := range []bool{false, true} {
		e := start(t, engine.Config{Workers: 1})
		v := vars.New("v")
		release := occupy(bg, e, "gate", vars.Write(v))
		var order []int
		priorities := []int{0, -1, 5, 0, math.MinInt, 2, math.MaxInt, -7, 5, 0}
		for i, p := range priorities {
			op := doing("", func() { order = append(order, p) })
			if op.Priority = p; released || i%2 == 0 {
				e.Push(bg, op, vars.Read(v))
			} else {
				e.Push(bg, op)
			}
		}
		release()
		require.NoError(t, e.WaitAll(bg))
		require.Equal(t, []int{math.MaxInt, 5, 5, 2, 0, 0, 0, -1, -7, math.MinInt}, order)
	}
}

func TestAChainStarvesNobody(t *testing.T) {
	for _, c := range []struct{ chain, other, within int }{{0, 1, 1}, {0, 0, 200}, {3, 3, 200}, {-1, -1, 1}} {
		e := start(t, engine.Config{Workers: 1})
		v := vars.New("v")
		links, seen := 0, -1
		other := doing("other", func() { seen = links })
		other.Priority = c.other
		release := occupy(bg, e, "gate", vars.Write(v))
		for range 5000 {
			e.Push(bg, ops.Op{Priority: c.chain, Run: func(ctx context.Context) error {
				if links++; links == 1 {
					e.Push(ctx, other)
				}
				return nil
			}}, vars.Write(v))
		}
		release()
		require.NoError(t, e.WaitAll(bg))
		require.LessOrEqual(t, seen, c.within, "%+v", c)
	}
}

// Ops that meet at a barrier all need a worker at once, so one that is left in a queue hangs the test.
func TestNoReadyOpWaitsWhileAWorkerSleeps(t *testing.T) {
	const workers = 6
	e := start(t, engine.Config{Workers: workers})
	v := vars.New("v")
	for round := range 600 {
		var barrier sync.WaitGroup
		barrier.Add(workers)
		meet := doing("meet", func() {
			barrier.Done()
			barrier.Wait()
		})
		meet.Priority = round % 5 / 4
		open := func() {}
		switch round % 3 {
		case 0:
			open = occupy(bg, e, "gate", vars.Write(v))
		case 1:
			done := hold(bg, e, "gate", vars.Write(v))
			open = func() { done(nil) }
		}
		for range workers {
			e.Push(bg, meet, vars.Read(v))
		}
		open()
		require.NoError(t, e.WaitAll(bg))
	}
	require.EqualValues(t, 400, v.Version())
}

func TestSerialRunsInPushOrder(t *testing.T) {
	e := start(t, engine.Config{Workers: 4, Schedule: engine.Serial, Pools: map[string]engine.Pool{"io": {}}})
	var order, want []int
	for i := range 500 {
		op := doing("", func() { order = append(order, i) })
		op.Priority, op.Pool = i, []string{"", "io"}[i%2]
		e.Push(bg, op)
		want = append(want, i)
	}
	require.NoError(t, e.WaitAll(bg))
	require.Equal(t, want, order)
}

func TestShuffleFollowsItsSeed(t *testing.T) {
	run := func(seed uint64) (order []int) {
		synctest.Test(t, func(t *testing.T) {
			e := start(t, engine.Config{Workers: 1, Schedule: engine.Shuffle, Seed: seed})
			var v [7]vars.Var
			for i := range 50 {
				e.Push(bg, doing("", func() { order = append(order, i) }), vars.Write(&v[i%len(v)]))
			}
			require.NoError(t, e.WaitAll(bg))
		})
		return order
	}
	require.Equal(t, run(1), run(1))
	require.NotEqual(t, run(1), run(2))
	require.False(t, slices.IsSorted(run(1)))
}
