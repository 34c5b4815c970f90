package staging_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/tensor"
)

var errVisit = errors.New("the visit has failed")

func TestARoundJoinsPartsFromAnywhere(t *testing.T) {
	d, other := mockdevice.Open(t), mockdevice.Open(t)
	parts := []*tensor.Tensor{tensor.Wrap([]int32{1}), d.Upload(tensor.Wrap([]int32{2, 3})), d.Empty(tensor.I32, 0), other.Upload(tensor.Wrap([]int32{4}))}
	var buffers []tensor.Buffer
	for _, part := range parts {
		buffers = append(buffers, part.Buffer())
	}
	plain := tensor.BufferOf([]int32{9})
	operands := []staging.Operand{staging.InOut(buffers...), staging.In(plain), staging.Out(tensor.Buffer{})}

	require.NoError(t, staging.Rounds(t.Context(), 1, func(int) []staging.Operand { return operands }, func(_ int, host []tensor.Buffer) error {
		joined := tensor.Elements[int32](host[0])
		assert.Equal(t, []int32{1, 2, 3, 4}, joined)
		copy(joined, []int32{5, 6, 7, 8})
		assert.True(t, staging.Same(plain, host[1]), "a host buffer is not copied")
		assert.Zero(t, host[2])
		return nil
	}))
	for i, want := range [][]int32{{5}, {6, 7}, {}, {8}} {
		assert.Equal(t, want, tensor.Data[int32](mockdevice.Download(t, parts[i])))
	}
}

func TestTheNextPieceIsOnItsWayDuringAVisit(t *testing.T) {
	d := mockdevice.Open(t)
	x := d.Zeros(tensor.U8, 50).Buffer()
	require.NoError(t, staging.Prepare(x))
	require.NoError(t, staging.Pieces(t.Context(), 50, 10, []staging.Operand{staging.InOut(x)}, func(_, to int, _ []tensor.Buffer) error {
		assert.Equal(t, min(to+10, 50), d.Mock.Counts().Downloaded)
		return nil
	}))
}

func TestAFailedVisitWritesNothingMoreAndLeavesNothing(t *testing.T) {
	for name, fail := range map[string]func() error{"error": func() error { return errVisit }, "panic": func() error { panic(errVisit) }} {
		d := mockdevice.Open(t) // which checks for events and page-locked memory that are left
		x := d.Zeros(tensor.U8, 4)
		run := func() error {
			return staging.Pieces(t.Context(), 4, 1, []staging.Operand{staging.InOut(x.Buffer())}, func(from, _ int, host []tensor.Buffer) error {
				host[0].Bytes()[0] = 1
				if from == 2 {
					return fail()
				}
				return nil
			})
		}
		if name == "panic" {
			assert.Panics(t, func() { _ = run() })
		} else {
			assert.ErrorIs(t, run(), errVisit)
		}
		assert.Equal(t, []byte{1, 1, 0, 0}, tensor.Data[uint8](mockdevice.Download(t, x)), name)
	}
}

func TestConvertGivesTheBitsOfTheKernel(t *testing.T) {
	d := mockdevice.Open(t)
	n := staging.PieceLength(tensor.F64) + 3
	for _, c := range []struct{ dst, src tensor.DType }{{tensor.F16, tensor.F64}, {tensor.F32, tensor.BF16}, {tensor.F32, tensor.F32}} {
		src, want, got := tensortest.Noise(1, c.src, n), tensor.NewBuffer(c.dst, n), d.Empty(c.dst, n)
		kernel.Convert(want, src.Buffer(), 0.3)
		require.NoError(t, staging.Convert(t.Context(), got.Buffer(), d.Upload(src).Buffer(), 0.3))
		assert.True(t, bytes.Equal(want.Bytes(), mockdevice.Download(t, got).Buffer().Bytes()), "%v", c)
	}
}

func TestABatchJoinsNeighboursWithinADevice(t *testing.T) {
	d := mockdevice.Open(t)
	src, dst := d.Upload(tensor.Wrap([]int32{1, 2, 3, 4})), d.Empty(tensor.I32, 4)
	before := d.Mock.Counts()
	var b staging.Batch
	for to, from := range []int{1, 2, 3, 0} {
		b.Copy(dst.Buffer().Slice(to, to+1), src.Buffer().Slice(from, from+1))
	}
	require.NoError(t, b.Flush(t.Context()))
	assert.Equal(t, 2, d.Mock.Counts().Copies-before.Copies)
	assert.Equal(t, 1, d.Mock.Counts().Events-before.Events)
	assert.Equal(t, []int32{2, 3, 4, 1}, tensor.Data[int32](mockdevice.Download(t, dst)))
}

func TestOverlapOnADevice(t *testing.T) {
	d := mockdevice.Open(t)
	x, y := d.Empty(tensor.F32, 4).Buffer(), d.Empty(tensor.F32, 4).Buffer()
	assert.True(t, staging.Shifted(x.Slice(0, 2), x.Slice(1, 3)))
	assert.True(t, staging.Shifted(x.Slice(1, 3), x))
	assert.True(t, staging.Same(x, staging.As(tensor.U8, x)))
	assert.False(t, staging.Overlap(x.Slice(0, 2), x.Slice(2, 4)))
	assert.False(t, staging.Overlap(x.Slice(2, 4), x.Slice(0, 2)))
	assert.False(t, staging.Overlap(x.Slice(1, 1), x))
	assert.False(t, staging.Overlap(x, y) || staging.Same(x, y))
	assert.False(t, staging.Overlap(x, tensor.NewBuffer(tensor.F32, 4)))
}
