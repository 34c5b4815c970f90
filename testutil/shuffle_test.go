package testutil_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil"
	"github.com/varflow/varflow/vars"
)

// shuffled returns what Shuffle holds against a program.
func shuffled[T any](t *testing.T, program func(context.Context, *engine.Engine) func() T) string {
	return failuresOf(t, func(t testing.TB) { testutil.Shuffle(t, 20, program) })
}

// pushCopy pushes an op that sets the first element of a to 1, and one that copies it to the last element of b.
func pushCopy(ctx context.Context, e *engine.Engine, a, b *tensor.Tensor, declared bool) {
	from, to := tensor.Data[float32](a), tensor.Data[float32](b)
	e.Push(ctx, doing(func() { from[0] = 1 }), vars.Write(a))
	access := []vars.Access{vars.Write(b)}
	if declared {
		access = append(access, vars.Read(a))
	}
	e.Push(ctx, doing(func() { to[len(to)-1] = from[0] }), access...)
}

func TestShuffleFindsAnUndeclaredAccess(t *testing.T) {
	type model struct {
		engine *engine.Engine
		Loss   float64
		Layers map[string][]*tensor.Tensor
	}
	run := func(declared bool) string {
		return shuffled(t, func(ctx context.Context, e *engine.Engine) func() *model {
			a, b := tensor.New[float32](1), tensor.Wrap([]float32{float32(math.NaN()), 0, 0, 0}, 2, 2)
			pushCopy(ctx, e, a, b, declared)
			return func() *model { return &model{e, math.NaN(), map[string][]*tensor.Tensor{"dense": {a, b}}} }
		})
	}
	require.Empty(t, run(true))
	require.Regexp(t, `(?s)does not declare.*Seed: \d+.*result.Layers\["dense"\]\[1\]\[1\]\[1\].*in push order: 1\n.*shuffled: +0`, run(false))
}

func TestShuffleFindsADifferenceInMemoryThatAllRunsUse(t *testing.T) {
	a, b := tensor.New[float32](1), tensor.New[float32](1)
	run := func(declared bool) string {
		return shuffled(t, func(ctx context.Context, e *engine.Engine) func() *tensor.Tensor {
			clear(tensor.Data[float32](a))
			pushCopy(ctx, e, a, b, declared)
			return func() *tensor.Tensor { return b }
		})
	}
	require.Empty(t, run(true))
	require.Contains(t, run(false), "does not declare")
}

func TestShuffleComparesAModelThatEachRunResets(t *testing.T) {
	type model struct {
		Weights *tensor.Tensor
		runs    int // No run resets it.
	}
	run := func(declared bool) string {
		m := new(model)
		return shuffled(t, func(ctx context.Context, e *engine.Engine) func() []*model {
			m.Weights = tensor.New[float32](1)
			m.runs++
			pushCopy(ctx, e, tensor.New[float32](1), m.Weights, declared)
			return func() []*model { return []*model{m} }
		})
	}
	require.Empty(t, run(true))
	require.Regexp(t, `(?s)does not declare.*result\[0\].Weights\[0\]`, run(false))
}

func TestShuffleRefusesToCompareNoRuns(t *testing.T) {
	for _, runs := range []int{0, -1} {
		require.Contains(t, failuresOf(t, func(t testing.TB) {
			testutil.Shuffle(t, runs, func(context.Context, *engine.Engine) func() int { return func() int { return 0 } })
		}), "want at least one")
	}
}

func TestShuffleAcceptsFailuresThatAreTheSameInEveryOrder(t *testing.T) {
	for _, n := range []int{3, 150} { // An engine lists only so many failures, and counts the rest.
		require.Empty(t, shuffled(t, func(ctx context.Context, e *engine.Engine) func() error {
			for i := range n {
				e.Push(ctx, ops.Op{Name: "fail", Run: func(context.Context) error { return fmt.Errorf("failure %d", i) }})
			}
			awaited := vars.New("awaited")
			e.Push(ctx, doing(func() { panic("unseen") }))
			e.Push(ctx, doing(runtime.Goexit))
			e.Push(ctx, doing(func() { panic("awaited") }), vars.Write(awaited))
			err := e.Wait(ctx, awaited)
			return func() error { return err }
		}), n)
	}
}

func TestShuffleFindsAFailureThatDependsOnTheOrder(t *testing.T) {
	for _, failure := range []func(seen bool) error{
		func(seen bool) error { return errors.Join(errBoom, fmt.Errorf("seen: %v", seen)) },
		func(seen bool) error {
			if !seen {
				return errors.New("seen: false")
			}
			return nil
		},
	} {
		require.Regexp(t, `(?s)does not declare.*the failures.*shuffled: .*seen: false`, shuffled(t, func(ctx context.Context, e *engine.Engine) func() int {
			seen := false
			e.Push(ctx, doing(func() { seen = true }))
			e.Push(ctx, ops.Op{Name: "look", Run: func(context.Context) error { return failure(seen) }})
			return func() int { return 0 }
		}))
	}
}

func TestShuffleDoesNotBlameTheOpsOfAProgramThatNeverRepeats(t *testing.T) {
	runs := 0
	failure := shuffled(t, func(context.Context, *engine.Engine) func() int {
		runs++
		return func() int { return runs }
	})
	require.Contains(t, failure, "two runs in push order differ")
	require.NotContains(t, failure, "declare")
}

func TestShuffleShowsWhereLongTextsDiffer(t *testing.T) {
	failure := shuffled(t, func(ctx context.Context, e *engine.Engine) func() string {
		a, b := tensor.New[float32](1), tensor.New[float32](1)
		pushCopy(ctx, e, a, b, false)
		padding := strings.Repeat("é", 5000)
		return func() string { return fmt.Sprint(padding, tensor.Data[float32](b), padding) }
	})
	require.Regexp(t, `in push order: \.\.\.é+\[1\]é+\.\.\.\n.*é\[0\]é`, failure)
	require.Less(t, len(failure), 2000)
}

func TestShuffleNamesAMissingResult(t *testing.T) {
	require.Contains(t, shuffled(t, func(context.Context, *engine.Engine) func() int { return nil }), "the program has returned nil")
}

// pushFailingChildren pushes n independent ops, each of which pushes one that fails.
func pushFailingChildren(ctx context.Context, e *engine.Engine, n int) {
	for i := range n {
		e.Push(ctx, ops.Op{Run: func(ctx context.Context) error {
			e.Push(ctx, ops.Op{Run: func(context.Context) error { return fmt.Errorf("failure %d", i) }})
			return nil
		}})
	}
}

func TestShuffleAcceptsFailuresInAnotherOrder(t *testing.T) {
	for _, n := range []int{3, 150} {
		require.Empty(t, shuffled(t, func(ctx context.Context, e *engine.Engine) func() int {
			pushFailingChildren(ctx, e, n)
			return func() int { return 0 }
		}), n)
	}
	require.Empty(t, shuffled(t, func(ctx context.Context, e *engine.Engine) func() []error {
		pushFailingChildren(ctx, e, 3)
		err := e.WaitAll(ctx)
		return func() []error { return []error{err, fmt.Errorf("step: %w", err)} }
	}))
}

func TestShuffleLooksIntoNoContextButIntoWhatEmbedsOne(t *testing.T) {
	type step struct {
		context.Context
		output *tensor.Tensor
	}
	run := func(declared bool) string {
		return shuffled(t, func(ctx context.Context, e *engine.Engine) func() []any {
			timed, cancel := context.WithTimeout(ctx, time.Hour)
			defer cancel()
			scoped, _ := e.Scope(timed)
			output := tensor.New[float32](1)
			pushCopy(ctx, e, tensor.New[float32](1), output, declared)
			return func() []any { return []any{timed, scoped, step{timed, output}} }
		})
	}
	require.Empty(t, run(true))
	require.Regexp(t, `(?s)does not declare.*result\[2\].output`, run(false))
}

func TestShuffleComparesDeviceTensors(t *testing.T) {
	d := mockdevice.Open(t)
	run := func(declared bool) string {
		return shuffled(t, func(ctx context.Context, e *engine.Engine) func() []any {
			a, b, result := tensor.New[float32](1), tensor.New[float32](2), d.Empty(tensor.F32, 2)
			pushCopy(ctx, e, a, b, declared)
			device.Copy(ctx, e, result, b)
			return func() []any { return []any{d.Device, result} }
		})
	}
	require.Empty(t, run(true))
	require.Regexp(t, `(?s)does not declare.*result\[1\]\[1\]`, run(false))

	// Results that cannot be read would otherwise all look the same.
	kept := d.Zeros(tensor.F32, 2)
	require.NoError(t, d.Close())
	require.Regexp(t, "cannot be read.*device closed", shuffled(t, func(context.Context, *engine.Engine) func() *tensor.Tensor {
		return func() *tensor.Tensor { return kept }
	}))
}
