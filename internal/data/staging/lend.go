package staging

import "github.com/varflow/varflow/tensor"

// These are for device memory that is lent to a plugin, whose work the device does not know of.

// Hold keeps the device of b open until release is called.
func Hold(b tensor.Buffer) (release func(), err error) { return DeviceOf(b).Hold() }

// Lose gives up the devices that the buffers are on, since a plugin that has not stopped may still write to them.
func Lose(cause error, buffers ...tensor.Buffer) {
	for _, b := range buffers {
		if device := DeviceOf(b); device != nil {
			device.Lose(cause)
		}
	}
}
