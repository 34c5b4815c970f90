package snapshot

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/device/opencl"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/tensor"
)

func TestADeviceTensorIsItsDTypeShapeAndData(t *testing.T) {
	d := mockdevice.Open(t)
	host := func(last float32) *tensor.Tensor { return tensor.Wrap([]float32{1, 2, 3, last}, 2, 2) }
	assert.Nil(t, Compare(mustTake(host(4)), mustTake(d.Upload(host(4)))))
	assert.Nil(t, Compare(mustTake(host(4).Slice(1, 2).Buffer()), mustTake(d.Upload(host(4)).Slice(1, 2).Buffer())))
	assert.Nil(t, Compare(mustTake(tensor.New[int8](3)), mustTake(d.Zeros(tensor.I8, 3))))
	assert.Equal(t, &Difference{"[1][1]", "4", "5"}, Compare(mustTake(d.Upload(host(4))), mustTake(d.Upload(host(5)))))
}

func TestDeviceMemoryWithNoValueIsNotRead(t *testing.T) {
	d := mockdevice.Open(t)
	freed := d.Upload(tensor.Wrap([]float32{1, 2}))
	staging.Release(freed.Buffer())
	assert.Nil(t, Compare(mustTake(freed), mustTake(d.Empty(tensor.F32, 2))))
	assert.NotNil(t, Compare(mustTake(freed), mustTake(tensor.New[float32](2))))
	assert.Zero(t, d.Mock.Counts().Downloaded)
}

func TestDevicesCountOnlyAsNilOrNot(t *testing.T) {
	type result struct {
		device  *device.Device
		driver  device.Accelerator
		queue   *device.Queue
		address device.Address
		event   opencl.Event
	}
	run := func(name string, elements int) *Value {
		d := mockdevice.Open(t)
		queue, err := d.NewQueue(name)
		require.NoError(t, err)
		address, err := d.Locate(d.Zeros(tensor.F32, elements).Buffer())
		require.NoError(t, err)
		return mustTake(result{d.Device, d.Mock, queue, address, opencl.Event(elements)})
	}
	assert.Nil(t, Compare(run("one", 1), run("another", 1000)))
	assert.NotNil(t, Compare(run("one", 1), mustTake(result{})))
}
