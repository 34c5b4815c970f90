package engine_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/footprint"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func TestAnIdleEngineGivesBackWhatABurstTook(t *testing.T) {
	const n = 100_000
	urgent := ops.Op{Run: noop.Run, Priority: 1}
	for name, burst := range map[string]func(e *engine.Engine, v *vars.Var) (keep *engine.Graph){
		"cancelled pushes": func(e *engine.Engine, v *vars.Var) *engine.Graph {
			ctx := cancelled(nil)
			for range n {
				e.Push(ctx, noop, vars.Write(v))
			}
			return nil
		},
		"readers with a priority": func(e *engine.Engine, v *vars.Var) *engine.Graph {
			for range 2 * n {
				e.Push(bg, urgent, vars.Read(v))
			}
			return nil
		},
		"readers that a worker makes ready": func(e *engine.Engine, v *vars.Var) *engine.Graph {
			e.Push(bg, noop, vars.Write(v))
			for range n {
				e.Push(bg, noop, vars.Read(v))
			}
			return nil
		},
		"small replays": func(e *engine.Engine, v *vars.Var) *engine.Graph {
			g := recordChain(t, e, noop, 1, v)
			for range n {
				g.Replay(bg)
			}
			return g
		},
		"large replays": func(e *engine.Engine, v *vars.Var) *engine.Graph {
			g := recordChain(t, e, noop, 100, v)
			for range n / 50 {
				g.Replay(bg)
			}
			return g
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := start(t, engine.Config{Workers: 2, MaxPending: -1})
				v := vars.New("v")
				done := hold(bg, e, "hold", vars.Write(v))
				before := footprint.Heap()
				g := burst(e, v)
				assert.Greater(t, footprint.Heap()-before, int64(16<<20))

				done(nil)
				time.Sleep(2 * time.Second)
				require.Less(t, footprint.Heap()-before, int64(1<<20))
				runtime.KeepAlive(g)
				runtime.KeepAlive(v)
			})
		})
	}
}

func TestAnOpThatOutlastsABurstKeepsItsPlaceAndLittleMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{MaxPending: -1})
		v, heard := vars.New("v"), vars.New("heard")
		before := footprint.Heap()
		endBurst := hold(bg, e, "hold", vars.Write(v))
		for range 100_000 {
			e.Push(bg, noop, vars.Write(v))
		}
		done := hold(bg, e, "listener", vars.Write(heard))
		endBurst(nil)
		time.Sleep(2 * time.Second)
		assert.Less(t, footprint.Heap()-before, int64(1<<20))

		e.Push(bg, never(t, "follower"), vars.Write(heard))
		assert.ErrorContains(t, e.Wait(cancelled(nil), heard), `held up by op "listener"`)
		done(errBoom)
		requireFailure(t, e.Wait(bg, heard), "listener", errBoom)
	})
}

func TestWaitAllGivesBackALargeBurstAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{MaxPending: -1})
		v := vars.New("v")
		before := footprint.Heap()
		done := hold(bg, e, "hold", vars.Write(v))
		for range 140_000 {
			e.Push(bg, noop, vars.Write(v))
		}
		done(nil)
		require.NoError(t, e.WaitAll(bg))
		synctest.Wait()
		require.Less(t, footprint.Heap()-before, int64(1<<20))
	})
}

func TestAnEngineAtLightWorkGivesBackWhatABurstTook(t *testing.T) {
	for _, replayed := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			e := start(t, engine.Config{MaxPending: -1})
			v := vars.New("v")
			step := func(ctx context.Context) {
				for range 100 {
					e.Push(ctx, noop, vars.Write(v))
				}
			}
			if replayed {
				step = record(t, e, step).Replay
			}
			before := footprint.Heap()
			done := hold(bg, e, "hold", vars.Write(v))
			for range 1000 {
				step(bg)
			}
			done(nil)
			for range 100 {
				step(bg)
				time.Sleep(25 * time.Millisecond)
			}
			require.Less(t, footprint.Heap()-before, int64(2<<20), "replayed %v", replayed)
			runtime.KeepAlive(step)
		})
	}
}

func TestReplaysTakeNoMemoryWhileTheyWaitForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{MaxPending: 1})
		v := vars.New("v")
		g := recordChain(t, e, noop, 2000, v)
		defer hold(bg, e, "hold", vars.Write(v))(nil)
		before := footprint.Heap()
		for range 100 {
			go g.Replay(bg)
		}
		synctest.Wait()
		require.Less(t, footprint.Heap()-before, int64(1<<20))
	})
}

func TestManyGraphsKeepLittleOfTheirBursts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{})
		v := vars.New("v")
		before := footprint.Heap()
		var graphs []*engine.Graph
		for i := range 50 {
			graphs = append(graphs, recordChain(t, e, noop, 2, v))
			done := hold(bg, e, "hold", vars.Write(v))
			for range 500 {
				graphs[i].Replay(bg)
			}
			done(nil)
			time.Sleep(2 * time.Second)
		}
		require.Less(t, footprint.Heap()-before, int64(1<<20))
		runtime.KeepAlive(graphs)
	})
}

func TestOpsOutliveATrim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 2})
		first, second := vars.New("first"), vars.New("second")
		const n = 3000
		var dones []callback.Done
		for _, v := range []*vars.Var{first, second} {
			dones = append(dones, hold(bg, e, "hold", vars.Write(v)))
			for range n {
				e.Push(bg, noop, vars.Write(v))
			}
		}
		dones[1](nil)
		time.Sleep(2 * time.Second)
		for range n {
			e.Push(bg, noop, vars.Write(second), vars.Write(first))
		}
		dones[0](nil)
		require.NoError(t, e.WaitAll(bg))
		require.Equal(t, []uint64{2*n + 1, 2*n + 1}, []uint64{first.Version(), second.Version()})
	})
}

func TestAReplayKeepsNeitherItsContextNorItsGraphAlive(t *testing.T) {
	type key struct{}
	type payload struct{ vars.Var }
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 2})
		v := vars.New("v")
		inContext, inOp := new(payload), new(payload)
		contextWatched, opWatched := weak.Make(inContext), weak.Make(inOp)
		g := recordChain(t, e, ops.Op{Run: noop.Run, OnComplete: func(error) { inOp.Version() }}, 3, v)
		g.Replay(context.WithValue(bg, key{}, inContext))
		synctest.Wait()
		runtime.GC()
		require.Nil(t, contextWatched.Value())
		require.NotNil(t, opWatched.Value())
		runtime.KeepAlive(g)

		time.Sleep(2 * time.Second)
		runtime.GC()
		require.Nil(t, opWatched.Value())
		runtime.KeepAlive(v)
	})
}
