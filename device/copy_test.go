package device_test

import (
	"bytes"
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/tensor"
)

func pageLocked(t *testing.T, d *mockdevice.Device, dtype tensor.DType, shape ...int) *tensor.Tensor {
	x, err := d.PageLocked(dtype, shape...)
	require.NoError(t, err)
	return x
}

func TestCopyBetweenAllKindsOfMemory(t *testing.T) {
	ctx, d, other := t.Context(), mockdevice.Open(t), mockdevice.Open(t)
	e := startEngine(t)
	kinds := map[string]func(n int) *tensor.Tensor{
		"host":         func(n int) *tensor.Tensor { return tensor.Zeros(tensor.F16, n) },
		"page-locked":  func(n int) *tensor.Tensor { return pageLocked(t, d, tensor.F16, n) },
		"device":       func(n int) *tensor.Tensor { return d.Zeros(tensor.F16, n) },
		"other device": func(n int) *tensor.Tensor { return other.Zeros(tensor.F16, n) },
	}
	for _, n := range []int{0, 1, 1000, 2*staging.PieceBytes + 5} {
		data := tensortest.Noise(n, tensor.F16, n)
		want := append(append([]byte{0, 0}, data.Buffer().Bytes()...), 0, 0)
		for from, newSrc := range kinds {
			for to, newDst := range kinds {
				src, dst := newSrc(n+3), newDst(n+2)
				device.Copy(ctx, e, src.Slice(3, n+3), data)
				device.Copy(ctx, e, dst.Slice(1, n+1), src.Slice(3, n+3))
				require.NoError(t, e.Wait(ctx, dst))
				assert.True(t, bytes.Equal(want, bytesOf(t, dst)), "%d from %s to %s", n, from, to)
				e.Free(ctx, src, nil)
				e.Free(ctx, dst, nil)
			}
		}
	}
	require.NoError(t, e.WaitAll(ctx))
	assert.Zero(t, d.Stats().InUse)
}

func TestCopyOfViewsThatOverlap(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e := startEngine(t)
	const n = 3*staging.PieceBytes + 11
	for _, at := range []struct{ dst, src int }{{0, 1}, {1, 0}, {staging.PieceBytes + 1, 0}, {0, staging.PieceBytes + 1}, {2, 2}} {
		want := tensortest.Noise(1, tensor.U8, n+staging.PieceBytes+1)
		x := d.Upload(want)
		device.Copy(ctx, e, want.Slice(at.dst, at.dst+n), want.Slice(at.src, at.src+n))
		device.Copy(ctx, e, x.Slice(at.dst, at.dst+n), x.Slice(at.src, at.src+n))
		require.NoError(t, e.WaitAll(ctx))
		assert.True(t, bytes.Equal(want.Buffer().Bytes(), bytesOf(t, x)), "%+v", at)
	}
}

func TestPageLockedTensorsAreCopiedDirectly(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e := startEngine(t)
	const n = 4 * staging.PieceBytes
	host, x := pageLocked(t, d, tensor.U8, n), d.Empty(tensor.U8, n)
	device.Copy(ctx, e, x, host)
	device.Copy(ctx, e, host.Slice(1, n), x.Slice(1, n))
	e.Free(ctx, host, nil)
	require.NoError(t, e.WaitAll(ctx))
	assert.Equal(t, 2, d.Mock.Counts().Copies)
	assert.EqualValues(t, n, d.Stats().PeakPageLocked)
}

func TestManyCopiesOfOrdinaryMemoryShareBoundedStaging(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e := startEngine(t)
	const size = 64 << 10
	host := tensor.New[uint8](size)
	for range 100 {
		device.Copy(ctx, e, d.Empty(tensor.U8, size), host)
	}
	require.NoError(t, e.WaitAll(ctx))
	assert.LessOrEqual(t, d.Stats().PeakPageLocked, int64(4*size))
}

func TestAFaultFailsACopyAndTheNextWorks(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e := startEngine(t)
	locked := pageLocked(t, d, tensor.U8, 5*staging.PieceBytes)
	defer func() { e.Free(ctx, locked, nil); _ = e.WaitAll(ctx) }()
	x := d.Upload(locked)
	for _, host := range []*tensor.Tensor{locked, tensor.New[uint8](locked.Len())} {
		for _, pair := range [][2]*tensor.Tensor{{x, host}, {host, x}} {
			d.Mock.FailNext(errBoom)
			device.Copy(ctx, e, pair[0], pair[1])
			assert.ErrorIs(t, e.Wait(ctx, pair[0]), errBoom)
			device.Copy(ctx, e, pair[0], pair[1])
			assert.NoError(t, e.Wait(ctx, pair[0]))
		}
	}
}

func TestWrongCopies(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e, x := startEngine(t), d.Empty(tensor.F32, 2, 3)
	device.Copy(ctx, e, x, tensor.New[float32](3, 2))
	assert.ErrorContains(t, e.Wait(ctx, x), "the destination is float32[2 3] on mock:0 and the source float32[3 2]")
	device.Copy(ctx, e, x, nil)
	assert.ErrorContains(t, e.Wait(ctx, x), "nil")
	assert.ErrorContains(t, device.CopyBuffer(ctx, x.Buffer(), tensor.NewBuffer(tensor.I32, 6)), "6 int32 on the host")

	_, err := e.Record(ctx, func(ctx context.Context) error { return device.CopyBuffer(ctx, x.Buffer(), x.Buffer()) })
	assert.ErrorContains(t, err, "device.CopyBuffer")
}

// gated is an accelerator whose uploads of a whole piece wait for a gate.
type gated struct {
	mockdevice.Accelerator
	gate chan struct{}
}

func (g *gated) NewStream() (device.Stream, error) {
	stream, err := g.Accelerator.NewStream()
	return gatedStream{stream, g.gate}, err
}

type gatedStream struct {
	device.Stream
	gate chan struct{}
}

func (s gatedStream) Upload(dst device.Address, src []byte) error {
	if len(src) == staging.PieceBytes {
		<-s.gate
	}
	return s.Stream.Upload(dst, src)
}

func TestCopiesThatWaitCanBeCancelledAndHoldUpNoShortOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		accelerator := &gated{gate: make(chan struct{})}
		d, err := device.New("mock:0", accelerator, device.Config{})
		require.NoError(t, err)
		e := startEngine(t)
		ctx, cancel := context.WithCancelCause(t.Context())
		host := tensor.New[uint8](staging.PieceBytes + 1)
		for range 10 {
			device.Copy(ctx, e, d.Empty(tensor.U8, host.Len()), host)
		}
		synctest.Wait()
		short := d.Empty(tensor.U8, 1)
		device.Copy(ctx, e, short, host.Slice(0, 1))
		require.NoError(t, e.Wait(ctx, short))

		cancel(errBoom)
		close(accelerator.gate)
		assert.ErrorIs(t, e.WaitAll(t.Context()), errBoom)
		assert.Equal(t, 4*host.Len()+1, accelerator.Counts().Uploaded, "only those that had begun")
		assert.NoError(t, d.Close())
	})
}
