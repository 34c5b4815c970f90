// Package tensor provides typed memory that is guarded by a variable.
//
// A [Buffer] is the memory alone, which is what blocking collectives take. A [Tensor] adds a shape and a variable, so
// it can be named in an op's accesses. Tensors are dense and row-major, and views share the variable of their base.
//
// Eight dtypes have arithmetic, and their Go types are the [Element] types. The others are only stored and moved, and
// theirs are the [Stored] types.
//
// Memory from cgo, mmap or another runtime is wrapped without a copy. Its owner keeps it valid while ops use it.
//
// Package device makes tensors whose memory is on a device, where the host cannot read it.
//
// A constructor or accessor that the programmer misuses panics, as in gonum.
package tensor
