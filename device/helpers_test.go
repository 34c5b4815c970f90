package device_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBoom = errors.New("boom")

// startEngine returns an engine of one worker, which closes before the devices that were opened before it.
func startEngine(t *testing.T) *engine.Engine {
	e, err := engine.New(engine.Config{Workers: 1, Logger: zap.NewNop()})
	require.NoError(t, err)
	t.Cleanup(func() { _ = e.Close(context.Background()) })
	return e
}

func newQueue(t *testing.T, d *mockdevice.Device) *device.Queue {
	q, err := d.NewQueue("compute")
	require.NoError(t, err)
	return q
}

// kernelOp returns an op whose kernel is given the bytes of x.
func kernelOp(d *mockdevice.Device, q *device.Queue, x *tensor.Tensor, kernel func(data []byte) error) ops.Op {
	return q.Op("kernel", launchOf(d, x, kernel))
}

func launchOf(d *mockdevice.Device, x *tensor.Tensor, kernel func(data []byte) error) device.Launch {
	return func(_ context.Context, stream device.Stream) error {
		at, err := d.Locate(x.Buffer())
		if err != nil {
			return err
		}
		mockdevice.Launch(stream, func() error {
			data, err := d.Mock.Memory(at, x.Len()*x.DType().Size())
			if err != nil {
				return err
			}
			return kernel(data)
		})
		return nil
	}
}

func increment(data []byte) error {
	for i := range data {
		data[i]++
	}
	return nil
}

func bytesOf(t *testing.T, x *tensor.Tensor) []byte {
	return mockdevice.Download(t, x).Buffer().Bytes()
}
