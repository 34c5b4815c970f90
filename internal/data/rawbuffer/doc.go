// Package rawbuffer is the inside of a tensor.Buffer. It lets internal/data/staging make and read buffers on a device, while
// package tensor exports no way to do so.
package rawbuffer
