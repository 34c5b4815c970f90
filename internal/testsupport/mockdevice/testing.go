package mockdevice

import (
	"context"
	"testing"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/tensor"
)

// Device is an open mock device, with what tests usually do to one.
type Device struct {
	*device.Device
	Mock *Accelerator
	t    testing.TB
}

// Open returns a device that closes with the test, and fails it if page-locked memory or an event has been leaked.
func Open(t testing.TB) *Device { return OpenWith(t, new(Accelerator)) }

// OpenWith is [Open] for an accelerator that has been set up.
func OpenWith(t testing.TB, mock *Accelerator) *Device {
	d, err := device.New("mock:0", mock, device.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := d.Close(); err != nil {
			t.Error(err)
		}
		if left := d.Stats().PageLocked; left > 0 {
			t.Errorf("%d bytes of page-locked memory have not been given back", left)
		}
	})
	return &Device{d, mock, t}
}

// Upload returns a device tensor with the data of one that nothing is pending on.
func (d *Device) Upload(src *tensor.Tensor) *tensor.Tensor {
	dst := d.Empty(src.DType(), src.Shape()...)
	if err := device.CopyBuffer(context.Background(), dst.Buffer(), src.Buffer()); err != nil {
		d.t.Errorf("uploading %v: %v", src, err)
	}
	return dst
}

// Download returns a host tensor with the data of one that nothing is pending on, wherever that is.
func Download(t testing.TB, src *tensor.Tensor) *tensor.Tensor {
	dst := tensor.Zeros(src.DType(), src.Shape()...)
	if err := device.CopyBuffer(context.Background(), dst.Buffer(), src.Buffer()); err != nil {
		t.Errorf("downloading %v: %v", src, err)
	}
	return dst
}
