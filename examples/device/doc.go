// Command device trains a small network on two ranks, with kernels of its own on an accelerator. The gradients are device
// tensors, and are all-reduced while the backward pass goes on.
//
// Start with train.go to see how the library is used. All that is particular to OpenCL is in opencl.go.
package main
