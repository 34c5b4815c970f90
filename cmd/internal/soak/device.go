package main

import (
	"errors"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/tensor"
)

// rankDevice is one rank's mock device. Its Close fails if the product has left a block or a stream open.
type rankDevice struct {
	*device.Device
	mock  *mockdevice.Accelerator
	queue *device.Queue
}

func openDevice() (*rankDevice, error) {
	mock := new(mockdevice.Accelerator)
	d, err := device.New("mock", mock, device.Config{})
	if err != nil {
		return nil, err
	}
	queue, err := d.NewQueue("kernels")
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return &rankDevice{d, mock, queue}, nil
}

// zeros returns a tensor on the device or on the host.
func (d *rankDevice) zeros(rows int, onDevice bool) *tensor.Tensor {
	if onDevice {
		return d.Zeros(tensor.F32, rows, rowLength)
	}
	return tensor.New[float32](rows, rowLength)
}

// elements returns a tensor's memory wherever that is, as a kernel sees it. So the checks do not rely on the product's copies.
func (d *rankDevice) elements(t *tensor.Tensor) ([]float32, error) {
	if !t.OnDevice() {
		return tensor.Data[float32](t), nil
	}
	at, err := d.Locate(t.Buffer())
	if err != nil {
		return nil, err
	}
	memory, err := d.mock.Memory(at, t.Len()*tensor.F32.Size())
	if err != nil {
		return nil, err
	}
	return tensor.Elements[float32](tensor.BufferOfBytes(tensor.F32, memory)), nil
}

// fill gives a tensor a pattern.
func (d *rankDevice) fill(t *tensor.Tensor, p pattern) error {
	data, err := d.elements(t)
	if err == nil {
		p.fill(data)
	}
	return err
}
