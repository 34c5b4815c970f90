package staging_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/tensor"
)

func TestTensorToHostCopiesOnlyFromADevice(t *testing.T) {
	d := mockdevice.Open(t)
	for _, shape := range [][]int{{}, {0, 2}, {2, 3}} {
		want := tensortest.Noise(1, tensor.F16, shape...)
		same, err := staging.TensorToHost(t.Context(), want)
		require.NoError(t, err)
		assert.Same(t, want, same)

		got, err := staging.TensorToHost(t.Context(), d.Upload(want))
		require.NoError(t, err)
		assert.Equal(t, want.String(), got.String())
		assert.Equal(t, string(want.Buffer().Bytes()), string(got.Buffer().Bytes()))
	}
}

func TestATensorWithNoRoomIsNamedAndNotCopied(t *testing.T) {
	d := mockdevice.OpenWith(t, &mockdevice.Accelerator{Capacity: 1 << 10})
	model := map[string]*tensor.Tensor{"a": tensor.Zeros(tensor.U8, 1), "b": d.Empty(tensor.U8, 2<<10), "c": d.Empty(tensor.U8, 2<<10)}
	err := staging.DeviceTensorsOf(model).Prepare()
	assert.ErrorIs(t, err, device.ErrOutOfMemory)
	assert.ErrorContains(t, err, `the tensor "b"`)

	_, err = staging.TensorToHost(t.Context(), model["b"])
	assert.ErrorIs(t, err, device.ErrOutOfMemory)
	assert.Zero(t, d.Stats().PeakPageLocked)
}
