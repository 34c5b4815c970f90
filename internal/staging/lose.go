package staging

import "github.com/varflow/varflow/tensor"

// Lose gives up the devices that the buffers are on. It is for memory that a stranger's code may still write to.
func Lose(cause error, buffers ...tensor.Buffer) {
	for _, b := range buffers {
		if device := DeviceOf(b); device != nil {
			device.Lose(cause)
		}
	}
}
