package engine_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/base/race"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// pushCycle pushes n ops that each write a variable, and wait in their bodies for that of the next. It returns the errors
// of those waits, which are there once the ops have ended.
func pushCycle(e *engine.Engine, n int, wait func(ctx context.Context, next *vars.Var) error) []error {
	v, errs := make([]vars.Var, n), make([]error, n)
	allPushed := make(chan struct{})
	defer close(allPushed)
	for i := range n {
		e.Push(bg, ops.Op{Run: func(ctx context.Context) error {
			<-allPushed
			errs[i] = wait(ctx, &v[(i+1)%n])
			return nil
		}}, vars.Write(&v[i]))
	}
	return errs
}

// belowFrames calls fn with n more frames on the stack.
func belowFrames(n int, fn func() error) error {
	if n == 0 {
		return fn()
	}
	return belowFrames(n-1, fn)
}

func TestEveryWaitOfACycleGetsErrDeadlock(t *testing.T) {
	waits := map[string]func(ctx context.Context, e *engine.Engine, v *vars.Var) error{
		"Wait": func(ctx context.Context, e *engine.Engine, v *vars.Var) error { return e.Wait(ctx, v) },
		"Do": func(ctx context.Context, e *engine.Engine, v *vars.Var) error {
			return e.Do(ctx, noop.Run, vars.Read(v))
		},
		"Scope.Wait": func(ctx context.Context, e *engine.Engine, v *vars.Var) error {
			inScope, scope := e.Scope(ctx)
			e.Push(inScope, noop, vars.Read(v))
			return scope.Wait(ctx)
		},
		"Wait inside a Do": func(ctx context.Context, e *engine.Engine, v *vars.Var) error {
			return e.Do(ctx, func(ctx context.Context) error { return e.Wait(ctx, v) })
		},
		"Wait in a deep stack": func(ctx context.Context, e *engine.Engine, v *vars.Var) error {
			return belowFrames(500, func() error { return e.Wait(ctx, v) })
		},
	}
	for name, wait := range waits {
		for scheduleName, schedule := range schedules {
			for _, length := range []int{1, 2, 300} {
				t.Run(fmt.Sprintf("%s/%s/%d", name, scheduleName, length), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						e := start(t, engine.Config{Workers: 2, Schedule: schedule})
						errs := pushCycle(e, length, func(ctx context.Context, next *vars.Var) error { return wait(ctx, e, next) })
						_ = e.WaitAll(bg) // A Do that has given up fails in its turn.
						for i, err := range errs {
							require.ErrorIs(t, err, engine.ErrDeadlock, "wait %d", i)
						}
					})
				})
			}
		}
	}
}

func TestAChildThatWaitsForItsWaitingParent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 1})
		parent, child := vars.New("parent"), vars.New("child")
		waitForParent := ops.Op{Name: "child", Run: func(ctx context.Context) error { return e.Wait(ctx, parent) }}
		for _, pushChild := range []func(ctx context.Context){
			func(ctx context.Context) { e.Push(ctx, waitForParent, vars.Overwrite(child)) },
			record(t, e, func(ctx context.Context) {
				e.Push(ctx, waitForParent, vars.Overwrite(child))
				e.Push(ctx, noop, vars.Write(child))
			}).Replay,
		} {
			e.Push(bg, ops.Op{Name: "parent", Run: func(ctx context.Context) error {
				pushChild(ctx)
				return e.Wait(ctx, child)
			}}, vars.Overwrite(parent))
			require.ElementsMatch(t, []string{"parent", "child"}, failedOps(e.WaitAll(bg)))
			requireFailure(t, e.Wait(bg, parent), "parent", engine.ErrDeadlock)
			requireFailure(t, e.Wait(bg, child), "child", engine.ErrDeadlock)
		}
	})
}

func TestAPushIntoAnAwaitedScopeCanCloseACycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{})
		v := vars.New("v")
		read := func(ctx context.Context) { e.Push(ctx, noop, vars.Read(v)) }
		for _, push := range []func(ctx context.Context){read, record(t, e, read).Replay} {
			inScope, scope := e.Scope(bg)
			done := hold(inScope, e, "keeps the scope busy")
			e.Push(bg, ops.Op{Name: "waiter", Run: scope.Wait}, vars.Overwrite(v))
			time.Sleep(time.Second)
			require.EqualValues(t, 2, e.Stats().Pending)

			push(inScope)
			requireFailure(t, e.Wait(bg, v), "waiter", engine.ErrDeadlock)
			done(nil)
		}
	})
}

func TestOtherOpsOfAScopeDoNotHideACycleThroughADeepOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 2})
		contexts, scopes := nestScopes(e, 20)
		v, pushed := vars.New("v"), make(chan struct{})
		e.Push(bg, ops.Op{Name: "waiter", Run: func(ctx context.Context) error {
			<-pushed
			return scopes[0].Wait(ctx)
		}}, vars.Write(v))
		e.Push(contexts[19], noop, vars.Read(v))
		for i := range 20 {
			done := hold(contexts[0], e, "item")
			if i == 0 {
				close(pushed)
			}
			time.Sleep(30 * time.Millisecond)
			done(nil)
		}
		requireFailure(t, e.Wait(cancelled(nil), v), "waiter", engine.ErrDeadlock)
	})
}

func TestOnlyTheWaitsOnACycleFail(t *testing.T) {
	bystanders := 10_000
	if race.Enabled {
		bystanders /= 5 // A goroutine takes far more memory under the detector.
	}
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{Workers: 2})
		held, own := vars.New("held"), vars.New("own")
		done := hold(bg, e, "hold", vars.Write(held))
		for range bystanders {
			e.Push(bg, ops.Op{Run: func(ctx context.Context) error { return e.Wait(ctx, held) }})
		}
		time.Sleep(time.Second)

		waitForOwn := func(ctx context.Context) error { return e.Wait(ctx, own) }
		e.Push(bg, ops.Op{Run: func(ctx context.Context) error {
			e.Push(ctx, ops.Op{Name: "behind the cycle", Run: waitForOwn})
			assert.ErrorIs(t, waitForOwn(ctx), engine.ErrDeadlock)
			return nil
		}}, vars.Write(own))
		require.NoError(t, e.Wait(bg, own))
		done(nil)
		require.NoError(t, e.WaitAll(bg))
	})
}
