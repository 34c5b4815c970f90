package engine_test

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func TestEveryWayToFail(t *testing.T) {
	var null *int
	for name, c := range map[string]struct {
		op      ops.Op
		text    string
		crashed bool
	}{
		"return":       {op: returning("", errBoom), text: "boom"},
		"done":         {op: ops.Op{Async: func(_ context.Context, done callback.Done) { go done(errBoom) }}, text: "boom"},
		"panic":        {op: doing("", func() { panic("ouch") }), text: "ouch", crashed: true},
		"nil pointer":  {op: doing("", func() { *null = 1 }), text: "nil pointer", crashed: true},
		"goexit":       {op: doing("", runtime.Goexit), text: "Goexit", crashed: true},
		"async panic":  {op: ops.Op{Async: func(context.Context, callback.Done) { panic("ouch") }}, text: "ouch", crashed: true},
		"async goexit": {op: ops.Op{Async: func(context.Context, callback.Done) { runtime.Goexit() }}, text: "Goexit", crashed: true},
	} {
		t.Run(name, func(t *testing.T) {
			e, logs := startLogged(t, engine.Config{Workers: 1})
			in, a, b, c2 := vars.New("in"), vars.New("a"), vars.New("b"), vars.New("c")
			c.op.Name = name
			e.Push(bg, c.op, vars.Read(in), vars.Write(a), vars.Overwrite(b), vars.Update(c2))

			err := e.Wait(bg, a)
			require.Equal(t, []string{name}, failedOps(err))
			require.ErrorContains(t, err, c.text)
			require.Same(t, err, e.Wait(bg, b))
			require.Same(t, err, e.Wait(bg, a, b, c2))
			require.NoError(t, e.Wait(bg, in))
			if c.crashed {
				require.ErrorContains(t, err, "engine_test.", "the error has the stack")
				require.Equal(t, 1, logs.FilterMessage("op crashed").Len())
			}

			e.Push(bg, noop, vars.Write(in))
			require.NoError(t, e.WaitAll(bg), "the pool's one worker is still there")
		})
	}
}

func TestPanicWithAnErrorUnwraps(t *testing.T) {
	e := start(t, engine.Config{})
	e.Push(bg, doing("p", func() { panic(errBoom) }))
	requireFailure(t, e.WaitAll(bg), "p", errBoom)
}

func TestErrorText(t *testing.T) {
	e := start(t, engine.Config{})
	e.Push(bg, returning("load", io.ErrUnexpectedEOF))
	require.EqualError(t, e.WaitAll(bg), `op "load": unexpected EOF`)
}

func TestSkipTakesTheErrorPushedFirst(t *testing.T) {
	e := start(t, engine.Config{Workers: 2})
	a, b, out := vars.New("a"), vars.New("b"), vars.New("out")
	slow := hold(bg, e, "first", vars.Write(a))
	e.Push(bg, returning("second", errOther), vars.Write(b))
	require.Error(t, e.Wait(bg, b))
	e.Push(bg, never(t, "join"), vars.Read(b), vars.Read(a), vars.Overwrite(out))
	slow(errBoom)
	require.Same(t, e.Wait(bg, a), e.Wait(bg, out))
	require.Equal(t, []string{"first", "second"}, failedOps(e.Wait(bg, b, a, out)))
}

func TestLongChainHandsOnOneError(t *testing.T) {
	e := start(t, engine.Config{})
	v := vars.New("v")
	e.Push(bg, returning("first", errBoom), vars.Write(v))
	first := e.Wait(bg, v)
	skipped := never(t, "link")
	for range 100_000 {
		e.Push(bg, skipped, vars.Write(v))
	}
	require.Same(t, first, e.Wait(bg, v))
	require.EqualValues(t, 100_001, v.Version())
}

func TestAlways(t *testing.T) {
	e := start(t, engine.Config{})
	in := vars.New("in")
	e.Push(bg, returning("load", errBoom), vars.Write(in))
	loadErr := e.Wait(bg, in)

	always := func(ctx context.Context, result func(input error) error) (seen, out, state error) {
		o, s := vars.New("out"), vars.New("state")
		e.Push(ctx, ops.Op{Name: "cleanup", Always: true, Run: func(ctx context.Context) error {
			seen = ops.InputErr(ctx)
			return result(seen)
		}}, vars.Read(in), vars.Overwrite(o), vars.Update(s))
		out, state = e.Wait(bg, o), e.Wait(bg, s)
		return seen, out, state
	}
	for _, handOn := range []func(error) error{func(error) error { return nil }, func(err error) error { return err }} {
		seen, out, state := always(cancelled(errOther), handOn)
		require.Same(t, loadErr, seen, "a failed input outranks the context")
		require.Same(t, loadErr, out)
		require.NoError(t, state)
	}
	_, out, state := always(bg, func(error) error { return errOther })
	requireFailure(t, out, "cleanup", errOther)
	require.Same(t, out, state)

	e.Clear(bg, in)
	seen, out, state := always(cancelled(errOther), func(error) error { return nil })
	require.Same(t, errOther, seen)
	requireFailure(t, out, "cleanup", errOther)
	require.NoError(t, state)
}

func TestInputErrIsNotInherited(t *testing.T) {
	e := start(t, engine.Config{})
	in := vars.New("in")
	e.Push(bg, returning("load", errBoom), vars.Write(in))
	e.Push(bg, ops.Op{Always: true, Run: func(ctx context.Context) error {
		e.Push(context.WithoutCancel(ctx), ops.Op{Name: "child", Always: true, Run: ops.InputErr})
		return nil
	}}, vars.Read(in))
	require.Equal(t, []string{"load"}, failedOps(e.WaitAll(bg)))
}

func TestHealing(t *testing.T) {
	e := start(t, engine.Config{})
	v := vars.New("v")
	e.Push(bg, returning("fail", errBoom), vars.Write(v))
	require.Error(t, e.Wait(bg, v))
	require.Error(t, e.Wait(bg, v), "waiting clears nothing")
	e.Push(bg, noop, vars.Overwrite(v))
	require.NoError(t, e.Wait(bg, v))

	e.Push(bg, returning("fail", errBoom), vars.Write(v))
	e.Clear(cancelled(errOther), v)
	require.NoError(t, e.Wait(bg, v))
	require.Equal(t, []string{"fail"}, failedOps(e.WaitAll(bg)), "a healed failure is still reported")
}

func TestUpdateSurvivesAllButItsOwnFailure(t *testing.T) {
	e := start(t, engine.Config{})
	grad, w := vars.New("grad"), vars.New("w")
	e.Push(bg, returning("backward", errBoom), vars.Overwrite(grad))
	e.Push(bg, never(t, "skipped"), vars.Read(grad), vars.Update(w))
	e.Push(cancelled(errOther), never(t, "cancelled"), vars.Update(w))
	e.Push(bg, ops.Op{Name: "wrong"}, vars.Update(w))
	require.NoError(t, e.Wait(bg, w))
	require.Equal(t, []string{"backward", "cancelled", "wrong"}, failedOps(e.WaitAll(bg)))

	e.Push(bg, returning("step", errBoom), vars.Update(w))
	requireFailure(t, e.Wait(bg, w), "step", errBoom)
}

func TestReplaceHealsOnlyIfItsOpRuns(t *testing.T) {
	e := start(t, engine.Config{})
	file, w := vars.New("file"), vars.New("w")
	replace := vars.Access(dep.NewAccess((*dep.Var)(w), dep.Replace))
	e.Push(bg, returning("check", errBoom), vars.Overwrite(file))
	e.Push(bg, never(t, "skipped"), vars.Read(file), replace)
	require.NoError(t, e.Wait(bg, w))

	e.Push(bg, returning("load", errOther), replace)
	e.Push(bg, never(t, "skipped"), vars.Read(file), replace)
	e.Push(bg, never(t, "reads it too"), vars.Read(w), replace)
	requireFailure(t, e.Wait(bg, w), "load", errOther)

	e.Push(bg, returning("load", nil), replace, replace)
	require.NoError(t, e.Wait(bg, w))
	require.Equal(t, []string{"check"}, failedOps(e.WaitAll(bg)))
}

func TestABodysRefusalLeavesWhatItWouldReplaceAsItWas(t *testing.T) {
	e := start(t, engine.Config{})
	good, failed, result := vars.New("good"), vars.New("failed"), vars.New("result")
	replace := func(v *vars.Var) vars.Access { return vars.Access(dep.NewAccess((*dep.Var)(v), dep.Replace)) }
	e.Push(bg, returning("step", errOther), vars.Write(failed))
	e.Push(bg, returning("rewind", dep.Refusal{Cause: errBoom}), replace(good), replace(failed), vars.Overwrite(result))
	requireFailure(t, e.Wait(bg, result), "rewind", errBoom)
	requireFailure(t, e.Wait(bg, failed), "step", errOther)
	require.NoError(t, e.Wait(bg, good))
}

func TestPeekWaitsForAWriterAndIgnoresItsFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{})
		v, result := vars.New("v"), vars.New("result")
		peek := vars.Access(dep.NewAccess((*dep.Var)(v), dep.Peek))
		var writerEnded atomic.Bool
		e.Push(bg, ops.Op{Name: "step", Async: func(_ context.Context, done callback.Done) {
			time.AfterFunc(time.Second, func() {
				writerEnded.Store(true)
				done(errBoom)
			})
		}}, vars.Write(v))
		e.Push(bg, returning("peek", nil), peek, vars.Overwrite(result))
		require.NoError(t, e.Wait(bg, result))
		require.True(t, writerEnded.Load())

		e.Push(bg, never(t, "reads it too"), peek, vars.Read(v), peek, vars.Overwrite(result))
		requireFailure(t, e.Wait(bg, result), "step", errBoom)
	})
}

func TestWrongPushes(t *testing.T) {
	e, other := start(t, engine.Config{}), start(t, engine.Config{})
	failed, freed, foreign := vars.New("failed"), vars.New("freed"), vars.New("foreign")
	e.Push(bg, returning("input", errOther), vars.Write(failed))
	e.Free(bg, freed, nil)
	other.Push(bg, noop, vars.Write(foreign))
	type tensor struct{ vars.Var }
	run := never(t, "wrong").Run

	for text, c := range map[string]struct {
		op     ops.Op
		access []vars.Access
	}{
		"neither Run nor Async":             {},
		"both Run and Async":                {op: ops.Op{Run: run, Async: func(context.Context, callback.Done) {}}},
		`unknown pool "gpu"`:                {op: ops.Op{Run: run, Pool: "gpu"}},
		"boom":                              {op: ops.Op{Invalid: errBoom}},
		`variable "freed": used after Free`: {ops.Op{Run: run}, []vars.Access{vars.Read(freed)}},
		`"foreign" belongs to another open`: {ops.Op{Run: run}, []vars.Access{vars.Write(foreign)}},
		"nil variable": {ops.Op{Run: run}, []vars.Access{
			{}, vars.Read(nil), vars.Write((*vars.Var)(nil)), vars.Update((*tensor)(nil)),
		}},
	} {
		var told error
		out := vars.New("out")
		c.op.Name, c.op.Always, c.op.OnComplete = "wrong", true, func(err error) { told = err }
		e.Push(cancelled(errOther), c.op, append(c.access, vars.Read(failed), vars.Overwrite(out))...)
		err := e.Wait(bg, out)
		require.Equal(t, []string{"wrong"}, failedOps(err))
		require.ErrorContains(t, err, text)
		require.Same(t, err, told)
	}
	require.NoError(t, other.Wait(bg, foreign))
	require.ErrorContains(t, e.Wait(bg, foreign), "another open engine")
	require.ErrorContains(t, e.Wait(bg, nil), "nil variable")
}

func TestFree(t *testing.T) {
	e := start(t, engine.Config{Workers: 2})
	v := vars.New("v")
	done := hold(bg, e, "user", vars.Write(v))
	var releases atomic.Int32
	for range 2 {
		e.Free(cancelled(errOther), v, func() { releases.Add(1) })
	}
	requireFailure(t, e.Do(bg, never(t, "late").Run, vars.Read(v)), "do", engine.ErrFreed)
	require.Zero(t, releases.Load())

	done(errBoom)
	require.ErrorIs(t, e.Wait(bg, v), engine.ErrFreed)
	require.EqualValues(t, 1, releases.Load())
	err := e.WaitAll(bg)
	require.Equal(t, []string{"user", "free"}, failedOps(err))
	require.ErrorIs(t, err, engine.ErrFreed)
}

func TestCheckedModeNamesThePush(t *testing.T) {
	e := start(t, engine.Config{Checked: true})
	_, file, line, _ := runtime.Caller(0)
	e.Push(bg, returning("load", errBoom))
	require.EqualError(t, e.WaitAll(bg), fmt.Sprintf(`op "load" (%s:%d): boom`, file, line+1))
}
