package testutil_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/testutil"
)

func TestTheMockDeviceConforms(t *testing.T) {
	endingWith := func(result error) func(device.Accelerator, device.Stream) func() {
		return func(_ device.Accelerator, s device.Stream) func() {
			end := make(chan struct{})
			mockdevice.Launch(s, func() error {
				<-end
				return result
			})
			return func() { close(end) }
		}
	}
	cause := errors.New("illegal address")
	testutil.TestDeviceDriver(t, testutil.DeviceDriverSuite{
		Open:         func(*testing.T) device.Accelerator { return new(mockdevice.Accelerator) },
		Hold:         endingWith(nil),
		Fault:        endingWith(cause),
		LastingFault: endingWith(fmt.Errorf("%w: %w", device.ErrLost, cause)),
		Cause:        cause.Error(),
	})
}
