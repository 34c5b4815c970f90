package benchmarks

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

type waitFunc func(ctx context.Context) error

// waitKind is a way to wait for an op.
type waitKind struct {
	name string
	// prepare returns the context with which to push an op that writes v, and the wait for that op.
	prepare func(ctx context.Context, e *engine.Engine, v *vars.Var) (context.Context, waitFunc)
}

var (
	byVariable = waitKind{"variable", func(ctx context.Context, e *engine.Engine, v *vars.Var) (context.Context, waitFunc) {
		return ctx, func(ctx context.Context) error { return e.Wait(ctx, v) }
	}}
	byScope = waitKind{"scope", func(ctx context.Context, e *engine.Engine, _ *vars.Var) (context.Context, waitFunc) {
		ctx, scope := e.Scope(ctx)
		return ctx, scope.Wait
	}}
	waitKinds = []waitKind{byVariable, byScope}
)

// settleTime is well over the 100 ms after which a wait inside an op is checked for a deadlock.
const settleTime = 500 * time.Millisecond

// blockWaits has n ops wait, inside their bodies, for one held op. It returns their wait, and the end of the hold.
func blockWaits(e *engine.Engine, kind waitKind, n int) (wait waitFunc, release func()) {
	held := vars.New("held")
	holdCtx, wait := kind.prepare(ctx, e, held)
	release = hold(holdCtx, e, held)
	var started sync.WaitGroup
	started.Add(n)
	for range n {
		e.Push(ctx, ops.Op{Name: "blocked", Run: func(ctx context.Context) error {
			started.Done()
			return wait(ctx)
		}})
	}
	started.Wait()
	return wait, release
}

// waitProbe makes n waits inside an op, whose context is ctx. Other ops are blocked in blockedWait meanwhile.
type waitProbe func(ctx context.Context, e *engine.Engine, kind waitKind, blockedWait waitFunc, n int) error

// endWaits pushes an op and waits for it. It cannot use blockedWait, which would not end before the other waits do.
func endWaits(ctx context.Context, e *engine.Engine, kind waitKind, _ waitFunc, n int) error {
	v := vars.New("child")
	childCtx, wait := kind.prepare(ctx, e, v)
	for range n {
		e.Push(childCtx, empty, vars.Write(v))
		if err := wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// giveUpWaits joins the blocked waits with a deadline that has passed.
func giveUpWaits(ctx context.Context, _ *engine.Engine, _ waitKind, blockedWait waitFunc, n int) error {
	expired, cancel := context.WithTimeout(ctx, -time.Second)
	defer cancel()
	for range n {
		if err := blockedWait(expired); !errors.Is(err, context.DeadlineExceeded) {
			return errors.Join(errors.New("a wait did not give up at its deadline"), err)
		}
	}
	return nil
}

// costAmongWaits returns the ns for each of probe's n waits, while other waits are blocked.
func costAmongWaits(tb testing.TB, kind waitKind, probe waitProbe, blocked, n int, settle time.Duration) (ns float64) {
	// With one worker, the probe's child cannot end before the wait for it has begun.
	withEngine(tb, engine.Config{Workers: 1}, func(e *engine.Engine) {
		blockedWait, release := blockWaits(e, kind, blocked)
		defer release()
		time.Sleep(settle)
		op := ops.Op{Name: "probe", Run: func(ctx context.Context) error { return probe(ctx, e, kind, blockedWait, n) }}
		ns = nsForEach(tb, n, func() error {
			v := vars.New("probe")
			e.Push(ctx, op, vars.Write(v))
			return e.Wait(ctx, v)
		})
	})
	return ns
}

func benchmarkAmongWaits(b *testing.B, probe waitProbe) {
	for _, kind := range waitKinds {
		b.Run("by="+kind.name, func(b *testing.B) {
			reportScaling(b, "ns", 10, 10_000, func(blocked int) float64 {
				return costAmongWaits(b, kind, probe, blocked, scaled(20_000), settleTime)
			})
		})
	}
}

// BenchmarkWaitEnds gives the time for an op to push a child and wait for it, while 10 and 10,000 other ops wait for
// one variable or one scope.
func BenchmarkWaitEnds(b *testing.B) { benchmarkAmongWaits(b, endWaits) }

// BenchmarkWaitGivesUp gives the time for a wait inside an op to give up on an expired deadline, while 10 and 10,000
// other ops wait for the same variable or scope.
func BenchmarkWaitGivesUp(b *testing.B) { benchmarkAmongWaits(b, giveUpWaits) }

// costOfLevel returns the ns for each level of a recursion in which an op pushes a child and waits for it.
func costOfLevel(tb testing.TB, kind waitKind, schedule engine.Schedule, depth int) (ns float64) {
	withEngine(tb, engine.Config{Schedule: schedule}, func(e *engine.Engine) {
		var descend func(ctx context.Context, levels int) error
		descend = func(ctx context.Context, levels int) error {
			if levels == 0 {
				return nil
			}
			v := new(vars.Var)
			childCtx, wait := kind.prepare(ctx, e, v)
			child := ops.Op{Name: "level", Run: func(ctx context.Context) error { return descend(ctx, levels-1) }}
			e.Push(childCtx, child, vars.Write(v))
			return wait(ctx)
		}
		ns = nsForEach(tb, depth, func() error { return descend(ctx, depth) })
	})
	return ns
}

// BenchmarkWaitRecursion gives the time for each level of ops that push a child and wait for it, 2,000 and 20,000 deep.
func BenchmarkWaitRecursion(b *testing.B) {
	for _, kind := range waitKinds {
		for _, s := range []struct {
			name     string
			schedule engine.Schedule
		}{{"parallel", engine.Parallel}, {"serial", engine.Serial}} {
			b.Run(fmt.Sprintf("by=%s/schedule=%s", kind.name, s.name), func(b *testing.B) {
				reportScaling(b, "ns", 2000, 20_000, func(depth int) float64 { return costOfLevel(b, kind, s.schedule, depth) })
			})
		}
	}
}
