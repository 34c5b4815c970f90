package testutil

import (
	"testing"
	"time"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/testutil/internal/driverkit"
)

// DeviceDriverSuite tells [TestDeviceDriver] what to test. Only Open is needed. The cases that need one of the
// others skip without it.
type DeviceDriverSuite struct {
	// Open returns a new accelerator, which the suite closes. Each case has its own, and one runs at a time.
	Open func(t *testing.T) device.Accelerator

	// Hold adds work to a stream that does not end until release is called, and does not wait for it. Meanwhile the suite
	// takes and frees no memory and makes no stream, since a driver may wait for the whole device to do that.
	Hold func(a device.Accelerator, s device.Stream) (release func())

	// Fault adds work to a stream that fails on the device, and leaves the device usable. The work should not end until
	// strike is called, but it may. No call of the stream overlaps strike.
	Fault func(a device.Accelerator, s device.Stream) (strike func())
	// LastingFault is Fault for a failure after which the device runs nothing more. It is called once, by the last case, so
	// the fault may last until the process exits.
	LastingFault func(a device.Accelerator, s device.Stream) (strike func())
	// Cause is some text that the errors of both faults must have.
	Cause string
}

// TestDeviceDriver checks a driver against the contract of [device.Accelerator], and package device on top of it, in
// subtests such as "copies/upload". Each has a watchdog of a minute, and fails if it leaves a goroutine behind.
func TestDeviceDriver(t *testing.T, suite DeviceDriverSuite) {
	if suite.Open == nil {
		t.Fatal("the suite needs an Open")
	}
	config := driverkit.Config{Hold: suite.Hold, Fault: suite.Fault, LastingFault: suite.LastingFault, Cause: suite.Cause, Watchdog: time.Minute}
	for _, c := range driverkit.Cases {
		t.Run(c.Name, func(t *testing.T) {
			if reason := c.Skip(config); reason != "" {
				t.Skip(reason)
			}
			if err := c.Run(func() device.Accelerator { return suite.Open(t) }, config); err != nil {
				t.Error(err)
			}
		})
	}
}
