package horovod_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/tensor"
)

// meter runs body on two ranks. sent returns the bytes that both have sent so far, once both are idle.
func meter(t *testing.T, cfg func(*engine.Engine) horovod.Config, body func(ctx context.Context, r rank, sent func() int64)) {
	synctest.Test(t, func(t *testing.T) {
		var bytes atomic.Int64
		var ranks sync.WaitGroup
		for _, b := range local.New(2) {
			ranks.Go(func() {
				ctx, g := t.Context(), collective.New(ranktest.Metered(b, &bytes))
				e, err := engine.New(engine.Config{Workers: 1})
				require.NoError(t, err)
				defer e.Close(ctx)
				s, err := horovod.New(ctx, e, g, cfg(e))
				require.NoError(t, err)
				defer s.Close(ctx)
				body(ctx, rank{Session: s, e: e, g: g}, func() int64 {
					time.Sleep(time.Second)
					defer time.Sleep(time.Second)
					return bytes.Load()
				})
			})
		}
		ranks.Wait()
	})
}

func defaults(*engine.Engine) horovod.Config { return horovod.Config{} }

func TestAnIdleSessionSendsNothing(t *testing.T) {
	meter(t, defaults, func(ctx context.Context, r rank, sent func() int64) {
		r.want(ctx, t, r.sum(ctx, "x", 1), 3)
		before := sent()
		time.Sleep(24 * time.Hour)
		assert.Equal(t, before, sent())
	})
}

func TestARowTravelsOnceHoweverOftenItIsNamed(t *testing.T) {
	const rowBytes = 40_000
	meter(t, defaults, func(ctx context.Context, r rank, sent func() int64) {
		table, rows := tensor.New[uint8](50, rowBytes), tensor.New[uint8](90, rowBytes)
		indices := tensor.Wrap(slices.Repeat([]int64{3, 70, 100}, 30)) // one row of each rank, and one of none
		before := sent()
		r.Gather(ctx, "forward", rows, table, indices)
		r.Scatter(ctx, "backward", table, rows, indices)
		assert.NoError(t, r.e.WaitAll(ctx))
		assert.InDelta(t, 2*2*rowBytes, sent()-before, rowBytes/4)
	})
}

func TestTheTraceShowsWaitingFusionAndWhoCameLast(t *testing.T) {
	var profilers sync.Map
	meter(t, func(e *engine.Engine) horovod.Config {
		p := trace.New(e, trace.Config{})
		p.Start()
		profilers.Store(e, p)
		return horovod.Config{Profiler: p}
	}, func(ctx context.Context, r rank, _ func() int64) {
		time.Sleep(time.Duration(r.Rank()) * time.Second)
		group := []*tensor.Tensor{floats(1), floats(2), floats(3)}
		r.GroupedAllReduce(ctx, "x", group, group, collective.Sum)
		assert.NoError(t, r.e.WaitAll(ctx))

		p, _ := profilers.Load(r.e)
		var got []string
		for _, s := range p.(*trace.Profiler).Trace().Spans {
			got = append(got, fmt.Sprintln(s.Name, s.Phase, s.End.Sub(s.Start), s.Last, s.Fused))
		}
		assert.Equal(t, []string{[]string{"x wait 1s 1 0\n", "x wait 0s 1 0\n"}[r.Rank()], "x pack 0s 0 3\n", "x transfer 0s 0 3\n", "x unpack 0s 0 3\n"}, got)
	})
}

func TestNamesUsedOnceLeaveNothingBehind(t *testing.T) {
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	meter(t, defaults, func(ctx context.Context, r rank, settle func() int64) {
		var before int64
		for round := range 100 {
			for i := range 100 {
				r.sum(ctx, fmt.Sprintf("%0200d", 100*round+i), 1)
			}
			if assert.NoError(t, r.e.WaitAll(ctx)); round == 19 {
				settle()
				before = heap()
			}
		}
		settle()
		assert.Less(t, heap()-before, int64(1<<20), "the 8000 names alone are 1.6 MB on each rank")
	})
}
