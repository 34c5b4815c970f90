package device_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestKernelsOnSeveralQueuesKeepPushOrder(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e, queues := startEngine(t), []*device.Queue{newQueue(t, d), newQueue(t, d)}
	x := d.Zeros(tensor.U8, 4)
	graph, err := e.Record(ctx, func(ctx context.Context) error {
		for i := range 10 {
			e.Push(ctx, kernelOp(d, queues[i%2], x.Slice(1, 3), increment), vars.Write(x))
		}
		return nil
	})
	require.NoError(t, err)
	for range 20 {
		graph.Replay(ctx)
	}
	require.NoError(t, e.Wait(ctx, x))
	assert.Equal(t, []byte{0, 200, 200, 0}, bytesOf(t, x))
}

func TestAKernelHoldsNoWorkerAndNoOtherQueue(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e, slow, quick := startEngine(t), newQueue(t, d), newQueue(t, d)
	x, y, host := d.Zeros(tensor.U8, 1), d.Zeros(tensor.U8, 1), tensor.New[uint8](1)
	release := make(chan struct{})
	e.Push(ctx, kernelOp(d, slow, x, func([]byte) error { <-release; return nil }), vars.Write(x))
	e.Push(ctx, kernelOp(d, quick, y, increment), vars.Write(y))
	device.Copy(ctx, e, host, y)

	require.NoError(t, e.Wait(ctx, host))
	assert.Equal(t, []uint8{1}, tensor.Data[uint8](host))
	assert.Zero(t, x.Version())
	close(release)
	require.NoError(t, e.Wait(ctx, x))
}

func TestAFailedLaunchEndsOnlyWhenItsWorkHas(t *testing.T) {
	for text, fail := range map[string]func() error{
		"boom":           func() error { return errBoom },
		"panic: crash":   func() error { panic("crash") },
		"runtime.Goexit": func() error { runtime.Goexit(); return nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, d := t.Context(), mockdevice.Open(t)
			e, q, x := startEngine(t), newQueue(t, d), d.Zeros(tensor.U8, 1)
			release := make(chan struct{})
			e.Push(ctx, q.Op("half", func(_ context.Context, stream device.Stream) error {
				mockdevice.Launch(stream, func() error { <-release; return nil })
				return fail()
			}), vars.Write(x))
			synctest.Wait()
			assert.Zero(t, x.Version(), "the device may still be writing x")
			close(release)
			assert.ErrorContains(t, e.Wait(ctx, x), text)

			e.Clear(ctx, x)
			e.Push(ctx, kernelOp(d, q, x, increment), vars.Write(x))
			assert.NoError(t, e.Wait(ctx, x), "the queue goes on")
		})
	}
}

func TestAFaultFailsItsOpAndThoseThatDependOnIt(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e, q := startEngine(t), newQueue(t, d)
	x, y, host := d.Zeros(tensor.U8, 1), d.Zeros(tensor.U8, 1), tensor.New[uint8](1)
	e.Push(ctx, kernelOp(d, q, x, func([]byte) error { return errBoom }), vars.Write(x))
	e.Push(ctx, kernelOp(d, q, y, increment), vars.Write(y))
	device.Copy(ctx, e, host, x)

	err := e.Wait(ctx, host)
	assert.ErrorIs(t, err, errBoom)
	assert.EqualError(t, err, `op "kernel": mock:0: boom`)
	assert.NoError(t, e.Wait(ctx, y))
	assert.NoError(t, d.Err())
}

func TestALastingFaultFailsPendingAndLaterOps(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e, first, second := startEngine(t), newQueue(t, d), newQueue(t, d)
	x, pending, later := d.Zeros(tensor.U8, 1), d.Zeros(tensor.U8, 1), d.Zeros(tensor.U8, 1)
	started, release := make(chan struct{}), make(chan struct{})
	e.Push(ctx, kernelOp(d, second, pending, func([]byte) error { close(started); <-release; return nil }), vars.Write(pending))
	<-started
	fault := fmt.Errorf("%w: %w", device.ErrLost, errBoom)
	e.Push(ctx, kernelOp(d, first, x, func([]byte) error { return fault }), vars.Write(x))
	assert.ErrorIs(t, e.Wait(ctx, x), errBoom)

	close(release)
	assert.ErrorIs(t, e.Wait(ctx, pending), errBoom, "although its own event has reported nothing")
	e.Push(ctx, kernelOp(d, second, later, increment), vars.Overwrite(later))
	assert.ErrorIs(t, e.Wait(ctx, later), errBoom)
	device.Copy(ctx, e, later, tensor.New[uint8](1))
	assert.ErrorIs(t, e.Wait(ctx, later), device.ErrLost)
	assert.ErrorIs(t, d.Err(), errBoom)
}

func TestCloseWaitsForStartedWorkAndFailsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, d := t.Context(), mockdevice.Open(t)
		e, q := startEngine(t), newQueue(t, d)
		x, y := d.Zeros(tensor.U8, 1), d.Zeros(tensor.U8, 1)
		release, closed := make(chan struct{}), make(chan error, 1)
		e.Push(ctx, kernelOp(d, q, x, func([]byte) error { <-release; return nil }), vars.Write(x))
		synctest.Wait()
		go func() { closed <- d.Close() }()
		synctest.Wait()
		assert.Empty(t, closed)

		e.Push(ctx, kernelOp(d, q, y, increment), vars.Write(y))
		assert.ErrorIs(t, e.Wait(ctx, y), device.ErrClosed)
		close(release)
		assert.NoError(t, <-closed)
		assert.NoError(t, e.Wait(ctx, x))

		assert.ErrorIs(t, device.CopyBuffer(ctx, tensor.NewBuffer(tensor.U8, 1), x.Buffer()), device.ErrClosed)
		_, err := d.NewQueue("late")
		assert.ErrorIs(t, err, device.ErrClosed)
		e.Free(ctx, x, nil)
		assert.NoError(t, e.WaitAll(ctx), "a Free after Close does nothing")
	})
}

func TestAWrappedStreamIsLeftToItsOwner(t *testing.T) {
	ctx, mock := t.Context(), new(mockdevice.Accelerator)
	d, e := mockdevice.OpenWith(t, mock), startEngine(t)
	stream, err := mock.NewStream()
	require.NoError(t, err)
	x := d.Zeros(tensor.U8, 1)
	e.Push(ctx, kernelOp(d, d.WrapQueue("theirs", stream), x, increment), vars.Write(x))
	require.NoError(t, e.Wait(ctx, x))
	assert.Equal(t, []byte{1}, bytesOf(t, x))
	assert.NoError(t, stream.Close()) // If the device closed it too, the mock's count of streams would be off.
}

func TestWrongUsesAreErrorsThatNameTheTensor(t *testing.T) {
	ctx, d, other := t.Context(), mockdevice.Open(t), mockdevice.Open(t)
	e, q := startEngine(t), newQueue(t, d)
	host, foreign, x := tensor.New[float32](3), other.Zeros(tensor.F32, 3), d.Zeros(tensor.F32, 3)
	e.Push(ctx, kernelOp(d, q, host, increment), vars.Write(host))
	assert.ErrorContains(t, e.Wait(ctx, host), "a buffer of 3 float32 on the host is not on mock:0")
	e.Push(ctx, kernelOp(d, q, foreign, increment), vars.Write(foreign))
	assert.ErrorContains(t, e.Wait(ctx, foreign), "on mock:0 belongs to another Open of that device")

	e.Push(ctx, ops.Op{Run: func(context.Context) error { tensor.Data[float32](x)[0]++; return nil }}, vars.Write(x))
	assert.ErrorContains(t, e.Wait(ctx, x), "float32[3] on mock:0")
	e.Push(ctx, q.Op("nothing", nil), vars.Overwrite(x))
	assert.ErrorContains(t, e.Wait(ctx, x), "nil launch")
}

func TestCloseLetsAStagedTransferFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := mockdevice.Open(t)
		x := d.Upload(tensor.Wrap([]uint8{1, 2, 3, 4, 5}))
		closed := make(chan error, 1)
		var seen []byte
		require.NoError(t, staging.Pieces(t.Context(), 5, 1, []staging.Operand{staging.InOut(x.Buffer())}, func(from, _ int, host []tensor.Buffer) error {
			if from == 0 {
				go func() { closed <- d.Close() }()
			}
			synctest.Wait()
			assert.Empty(t, closed)
			seen = append(seen, host[0].Bytes()...)
			return nil
		}))
		assert.Equal(t, []byte{1, 2, 3, 4, 5}, seen)
		assert.NoError(t, <-closed)
	})
}

func TestPushLaunchesAReadyOpItselfAndKeepsOrder(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e, q, x := startEngine(t), newQueue(t, d), d.Upload(tensor.New[uint8](1))
	release, launched := make(chan struct{}), false
	q.Push(ctx, e, "first", func(_ context.Context, stream device.Stream) error {
		launched = true
		mockdevice.Launch(stream, func() error { <-release; return nil })
		return nil
	}, vars.Write(x))
	assert.True(t, launched)
	for _, p := range []ops.Pusher{e, struct{ ops.Pusher }{e}} {
		q.Push(ctx, p, "later", launchOf(d, x, increment), vars.Write(x))
	}
	assert.Zero(t, x.Version())
	close(release)
	require.NoError(t, e.Wait(ctx, x))
	assert.Equal(t, []byte{2}, bytesOf(t, x))
}

func TestFailuresOfPush(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e, q, x := startEngine(t), newQueue(t, d), d.Upload(tensor.New[uint8](1))
	for text, launch := range map[string]device.Launch{
		"nil launch":     nil,
		"mock:0: boom":   launchOf(d, x, func([]byte) error { return errBoom }),
		"panic: crash":   func(context.Context, device.Stream) error { panic("crash") },
		"runtime.Goexit": func(context.Context, device.Stream) error { runtime.Goexit(); return nil },
	} {
		var pusher sync.WaitGroup
		pusher.Go(func() { q.Push(ctx, e, "kernel", launch, vars.Overwrite(x)) })
		pusher.Wait()
		assert.ErrorContains(t, e.Wait(ctx, x), text)
		q.Push(ctx, e, "skipped", launchOf(d, x, increment), vars.Write(x))
		assert.ErrorContains(t, e.Wait(ctx, x), text)
	}

	ended, end := context.WithCancelCause(ctx)
	end(errBoom)
	q.Push(ended, e, "cancelled", launchOf(d, x, increment), vars.Overwrite(x))
	assert.ErrorIs(t, e.Wait(ctx, x), errBoom)
	assert.Equal(t, []byte{0}, bytesOf(t, x))
}

func TestQueuesThatShareAStreamTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, d := t.Context(), mockdevice.Open(t)
		e := startEngine(t)
		stream, err := d.Mock.NewStream()
		require.NoError(t, err)
		forward, backward := d.WrapQueue("forward", stream), d.WrapQueue("backward", stream)
		entered, release := make(chan struct{}), make(chan struct{})
		var inLaunch atomic.Bool
		e.Push(ctx, forward.Op("slow", func(context.Context, device.Stream) error {
			inLaunch.Store(true)
			defer inLaunch.Store(false)
			close(entered)
			<-release
			return nil
		}))
		<-entered
		backward.Push(ctx, e, "next", func(context.Context, device.Stream) error { // which returns although the stream is taken
			assert.False(t, inLaunch.Load())
			return nil
		})
		close(release)
		assert.NoError(t, e.WaitAll(ctx))
		assert.NoError(t, stream.Close())
	})
}

func TestAKernelThatFindsNoRoomLeavesItsWeightsGood(t *testing.T) {
	ctx, d := t.Context(), mockdevice.OpenWith(t, &mockdevice.Accelerator{Capacity: 1024})
	e, q := startEngine(t), newQueue(t, d)
	weights := d.Zeros(tensor.U8, 1)
	for _, scratchBytes := range []int{2000, 1} {
		scratch := d.Empty(tensor.U8, scratchBytes)
		q.Push(ctx, e, "step", launchOf(d, weights, increment), vars.Update(weights), vars.Overwrite(scratch))
		if err := e.Wait(ctx, scratch); scratchBytes > 1 {
			assert.ErrorIs(t, err, device.ErrOutOfMemory)
		}
	}
	require.NoError(t, e.Wait(ctx, weights))
	assert.Equal(t, []byte{1}, bytesOf(t, weights))
}
