// Package staging is the one place that knows how to reach a buffer's memory. Its functions take buffers on the host and
// on any device alike, and on host buffers do what plain Go would. The layers above ask whether a buffer is on a device
// only to choose a route, such as a worker that may block, or to spare a host program an allocation.
//
//	to                                        use
//	make sure that memory can be used         Prepare, before anything is agreed with other ranks or is changed
//	do so with an error that names the tensor NamedTensor, DeviceTensorsOf
//	copy, convert, clear or fill a buffer     Copy, Convert, Clear, Fill
//	do so for many small ones, with few waits Batch
//	run host code on the data                 Pieces, or Rounds if the operands are not cut alike
//	read or write many buffers as a stream    Scan, Overwrite
//	have a small buffer whole on the host     ToHost, TensorToHost
//	compare or reinterpret memory             Overlap, Same, Shifted, Position, FixedPosition, As, Size
//
// Data passes between the host and a device through page-locked memory, a piece at a time, and the copies of one piece
// overlap the work on its neighbours. A call has at most two rounds in flight, which bounds that memory. Calls do not
// wait for each other's memory, since one may itself be waiting for another rank of the same process.
//
// Every function blocks until the device has done its part, also when it fails. A context only says where the work is
// traced, and cancels nothing.
//
// Package device, which is above this one, implements the interfaces of device.go.
package staging
