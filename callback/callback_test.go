package callback_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/callback"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errA, errB = errors.New("a"), errors.New("b")

func TestSplit(t *testing.T) {
	var heard []error
	done := func(err error) { heard = append(heard, err) }

	parts := callback.Split(done, 3)
	parts[2](errB)
	parts[2](nil)
	parts[0](errA)
	require.Empty(t, heard, "a part is still at work")
	parts[1](nil)
	parts[1](errA)
	require.Len(t, heard, 1)
	require.EqualError(t, heard[0], "a\nb")

	heard = nil
	callback.Split(done, 1)[0](errA)
	require.Empty(t, callback.Split(done, 0))
	require.Equal(t, []error{errA, nil}, heard)
	require.Panics(t, func() { callback.Split(done, -1) })
}

func TestGo(t *testing.T) {
	run := func(fn func() error) error {
		var f callback.Future
		callback.Go(f.Done, fn)
		return f.Wait(t.Context())
	}
	require.NoError(t, run(func() error { return nil }))
	require.Same(t, errA, run(func() error { return errA }))
	require.ErrorIs(t, run(func() error { panic(errA) }), errA)
	require.ErrorContains(t, run(func() error { runtime.Goexit(); return nil }), "callback_test.go")
}

func TestFuture(t *testing.T) {
	var f callback.Future
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(errB)
	require.Same(t, errB, f.Wait(ctx))
	f.Done(errA)
	f.Done(nil)
	require.Same(t, errA, f.Wait(ctx), "a known outcome beats the context")
}

func ExampleSplit() {
	var all callback.Future
	for shard, done := range callback.Split(all.Done, 3) {
		callback.Go(done, func() error {
			if shard == 1 {
				return fmt.Errorf("shard %d is unreadable", shard)
			}
			return nil
		})
	}
	fmt.Println(all.Wait(context.Background()))
	// Output: shard 1 is unreadable
}
