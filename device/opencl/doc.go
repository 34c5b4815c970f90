// Package opencl is the driver for OpenCL devices. Import it, and device.Open takes "opencl" or "opencl:1".
//
// It loads the system's OpenCL library when it is first used, needs no cgo, and makes only calls of OpenCL 1.2. Devices are
// numbered through all platforms, in the library's order.
//
// [Build] compiles kernels for a device, and [Kernel.Launch] starts one inside an op of a device.Queue. A runtime that has
// its own context, queues and buffers passes them to [WrapContext], [WrapStream] and the device's Wrap, whose handle is a
// cl_mem. A library that enqueues work itself takes its handles from [ContextOf], [CommandQueueOf] and the device's Locate.
package opencl
