package engine_test

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

var (
	detecting = engine.Config{DetectAnomalies: true}
	nan, inf  = float32(math.NaN()), float32(math.Inf(1))
)

func named(name string, values ...float32) *tensor.Tensor {
	return tensor.On(vars.New(name), tensor.BufferOf(values))
}

// setting is an op that writes value to the last element of x.
func setting(name string, x *tensor.Tensor, value float32) ops.Op {
	return doing(name, func() { tensor.Data[float32](x)[x.Len()-1] = value })
}

// nextLine returns the place of the line after its call.
func nextLine() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d", file, line+1)
}

func TestTheFirstOpThatWritesANaNFails(t *testing.T) {
	e := start(t, detecting)
	x, y, z := named("x", 1, 2), named("y", 0, 0), named("z", 0)
	site := nextLine()
	e.Push(bg, setting("log", y, nan), vars.Read(x), vars.Overwrite(y))
	e.Push(bg, never(t, "sum"), vars.Read(y), vars.Overwrite(z))
	err := e.Wait(bg, z)
	assert.ErrorIs(t, err, vars.ErrNotFinite)
	assert.EqualError(t, err, `op "log" (`+site+`): wrote variable "y": NaN at [1] of float32[2] is not finite`)

	e.Push(bg, setting("log", y, 1), vars.Read(x), vars.Overwrite(y))
	assert.NoError(t, e.Wait(bg, y))
}

func TestEveryKindOfOpIsChecked(t *testing.T) {
	e := start(t, detecting)
	for name, push := range map[string]func(x *tensor.Tensor, write func()){
		"do": func(x *tensor.Tensor, write func()) {
			requireFailure(t, e.Do(bg, doing("", write).Run, vars.Write(x)), "do", vars.ErrNotFinite)
		},
		"writes after done": func(x *tensor.Tensor, write func()) {
			e.Push(bg, ops.Op{Name: "writes after done", Async: func(_ context.Context, done callback.Done) {
				done(nil)
				write()
			}}, vars.Overwrite(x))
		},
		"writes after returning": func(x *tensor.Tensor, write func()) {
			done := hold(bg, e, "writes after returning", vars.Update(x))
			write()
			done(nil)
		},
		"always": func(x *tensor.Tensor, write func()) {
			op := doing("always", write)
			op.Always = true
			e.Push(cancelled(errBoom), op, vars.Update(x))
		},
	} {
		x := named("x", 0)
		push(x, func() { tensor.Data[float32](x)[0] = inf })
		requireFailure(t, e.Wait(bg, x), name, vars.ErrNotFinite)
	}
}

func TestAnotherFailureOutranksAnAnomaly(t *testing.T) {
	e, logs := startLogged(t, detecting)
	x, failed := named("x", nan), vars.New("failed")
	e.Push(bg, returning("run", errBoom), vars.Overwrite(x), vars.Overwrite(failed))
	requireFailure(t, e.Wait(bg, x), "run", errBoom)

	e.Push(bg, ops.Op{Name: "always", Always: true, Run: noop.Run}, vars.Read(failed), vars.Overwrite(x))
	requireFailure(t, e.Wait(bg, x), "run", errBoom)

	done := hold(bg, e, "async", vars.Overwrite(x))
	done(errOther)
	done(nil)
	requireFailure(t, e.Wait(bg, x), "async", errOther)
	assert.Equal(t, 1, logs.FilterMessageSnippet("done was called again").Len())

	e.Push(bg, ops.Op{Name: "crash", Async: func(_ context.Context, done callback.Done) {
		done(nil)
		panic(errBoom)
	}}, vars.Overwrite(x))
	requireFailure(t, e.Wait(bg, x), "crash", errBoom)

	e.Push(bg, noop, vars.Overwrite(x), vars.Read((*tensor.Tensor)(nil)))
	assert.ErrorContains(t, e.Wait(bg, x), "nil variable")
}

func TestAReplayedAnomalyHasTheLineOfTheRecordedPush(t *testing.T) {
	e := start(t, detecting)
	x, value, site := named("x", 0), float32(0), ""
	g := record(t, e, func(ctx context.Context) {
		site = nextLine()
		e.Push(ctx, doing("set", func() { tensor.Data[float32](x)[0] = value }), vars.Overwrite(x))
	})
	for _, value = range []float32{1, inf, 2, inf} {
		g.Replay(bg)
		if err := e.Wait(bg, x); value == inf {
			assert.EqualError(t, err, `op "set" (`+site+`): wrote variable "x": +Inf at [0] of float32[1] is not finite`)
		} else {
			assert.NoError(t, err)
		}
	}
}

func TestAnAnomalyOfALibraryOpHasTheUsersLine(t *testing.T) {
	e := start(t, detecting)
	x := tensor.Wrap([]float32{3e38})
	site := nextLine()
	linalg.Scale(bg, e, x, 2)
	assert.ErrorContains(t, e.Wait(bg, x), `op "scale" (`+site+`): wrote the unnamed variable of access 1: +Inf`)

	sgd, err := optim.NewSGD(optim.Config{LearningRate: 10})
	require.NoError(t, err)
	w := named("w", 0)
	site = nextLine()
	sgd.Step(bg, e, "w", w, named("g", 3e38))
	assert.ErrorContains(t, e.Wait(bg, w), `op "step w" (`+site+`): wrote variable "w": -Inf`)
}

func TestAViewAnswersOnlyForItself(t *testing.T) {
	e := start(t, detecting)
	bucket := named("bucket", 0, 0, 0, 0)
	a, b := bucket.Slice(0, 2), bucket.Slice(2, 4)
	step := func(value float32) error {
		e.Clear(bg, bucket)
		e.Push(bg, setting("a", a, 1), vars.Overwrite(a))
		e.Push(bg, setting("b", b, value), vars.Read(a), vars.Overwrite(b))
		return e.Wait(bg, bucket)
	}
	for range 2 {
		err := step(nan)
		requireFailure(t, err, "b", vars.ErrNotFinite)
		assert.NotContains(t, err.Error(), "earlier", "an Overwrite does not depend on the old value")
	}
	assert.NoError(t, step(1))
}

func TestAnAnomalySaysWhenItMayHaveBegunEarlier(t *testing.T) {
	e := start(t, detecting)
	passOn := func(input *tensor.Tensor) error {
		y := named("y", 0)
		return e.Do(bg, setting("", y, nan).Run, vars.Read(input), vars.Overwrite(y))
	}
	const earlier = "; but it may have begun earlier: before the op ran, in "
	x := named("x", 0, nan)
	assert.ErrorContains(t, passOn(x), earlier+`variable "x" (which no op has written), NaN at [1] of float32[2] is not finite`)

	site := nextLine()
	e.Push(bg, setting("unchecked", x, inf), vars.Overwrite(vars.Of(x)))
	assert.ErrorContains(t, passOn(x), earlier+`variable "x" (last written by op "unchecked" at `+site+`), +Inf`)

	require.NoError(t, e.Do(bg, setting("", x, 1).Run, vars.Overwrite(x)))
	tensor.Data[float32](x)[0] = nan
	assert.NoError(t, e.Do(bg, noop.Run, vars.Read(x)), "to read a NaN is no anomaly")
	assert.ErrorContains(t, e.Do(bg, noop.Run, vars.Update(x)), earlier+`variable "x" (changed outside the engine`)

	inPlace := named("in place", 1)
	err := e.Do(bg, setting("", inPlace, nan).Run, vars.Read(inPlace), vars.Overwrite(inPlace))
	require.ErrorIs(t, err, vars.ErrNotFinite)
	assert.NotContains(t, err.Error(), earlier)
}

func TestAVariableMayBeNonFiniteOnPurpose(t *testing.T) {
	e := start(t, detecting)
	mask, scores := named("mask", 0, 0), named("scores", 0)
	vars.Of(mask).AllowNonFinite()
	e.Push(bg, setting("mask", mask, -inf), vars.Overwrite(mask.Slice(1, 2)))
	e.Push(bg, setting("attend", scores, 1), vars.Read(mask), vars.Overwrite(scores))
	assert.NoError(t, e.Wait(bg, scores))
	e.Push(bg, setting("attend", scores, nan), vars.Read(mask), vars.Overwrite(scores))
	assert.ErrorContains(t, e.Wait(bg, scores), `variable "mask" (which has AllowNonFinite), -Inf`)
}

// ownTensor is a runtime's, with a check of the test's choosing.
type ownTensor struct {
	vars.Var
	check func(ctx context.Context) error
}

func (o *ownTensor) CheckFinite(ctx context.Context) error { return o.check(ctx) }

func TestACheckOfARuntimesOwnFailsOnlyItsOp(t *testing.T) {
	e := start(t, detecting)
	for want, check := range map[string]func(context.Context) error{
		"wrote the unnamed variable of access 1: row 3 is not finite":     func(context.Context) error { return fmt.Errorf("row 3 is %w", vars.ErrNotFinite) },
		"could not check the unnamed variable of access 1: boom":          func(context.Context) error { return errBoom },
		"could not check the unnamed variable of access 1: panic: no way": func(context.Context) error { panic("no way") },
		"called runtime.Goexit": func(context.Context) error {
			runtime.Goexit()
			return nil
		},
	} {
		x := &ownTensor{check: check}
		e.Push(bg, noop, vars.Overwrite(x))
		assert.ErrorContains(t, e.Wait(bg, x), want)
		hold(bg, e, "async", vars.Overwrite(x))(nil)
		assert.ErrorContains(t, e.Wait(bg, x), want)
	}
}

func TestACheckRunsNeitherInDoneNorWithAnEndedContext(t *testing.T) {
	e := start(t, engine.Config{DetectAnomalies: true, Workers: 1})
	doneReturned := make(chan struct{})
	x := &ownTensor{check: func(ctx context.Context) error {
		<-doneReturned
		return ctx.Err()
	}}
	ctx, cancel := context.WithCancel(bg)
	done := hold(ctx, e, "async", vars.Overwrite(x))
	occupy(bg, e, "shows that Async has returned")()
	cancel()
	done(nil)
	close(doneReturned)
	assert.NoError(t, e.Wait(bg, x))
}

func TestTheModeLeavesOtherEnginesAlone(t *testing.T) {
	on, off := start(t, detecting), start(t, engine.Config{})
	x := named("x", 0)
	write := vars.Write(x)
	release := occupy(bg, off, "first", vars.Write(vars.Of(x)))
	off.Push(bg, setting("pushed", x, inf), write)
	record(t, off, func(ctx context.Context) { off.Push(ctx, setting("replayed", x, nan), write) }).Replay(bg)
	assert.Zero(t, x.Version(), "the ops wait for the true variable")
	release()

	require.NoError(t, on.Close(bg))
	require.NoError(t, on.Close(bg))
	off.Push(bg, noop, write)
	assert.NoError(t, off.Wait(bg, x))
	assert.EqualValues(t, 4, x.Version())
	assert.Equal(t, vars.Write(vars.Of(x)), vars.Write(x), "accesses cost nothing once the engine has closed")
}
