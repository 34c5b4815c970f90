// Package device puts tensors on accelerators, and runs work there as ops.
//
// [Open] opens a device by name, such as "opencl:0", once its driver's package has been imported. A [Device] makes
// tensors from a pool of its memory, or wraps a runtime's own. [Copy] moves data to and from them, and [Queue.Push] turns
// your kernels into an op that ends when the device has run them. Collectives, optimizers, the kvstore and checkpoints
// take such tensors as they take any other.
//
// An op ends only when its work on the device has, so the engine's order holds across queues, devices and the host, and no
// queue ever waits for another.
//
// A driver implements [Accelerator] and [Stream], and is checked by testutil.TestDeviceDriver.
package device
