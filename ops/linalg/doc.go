// Package linalg pushes linear algebra as ops on tensors, and views tensors as gonum matrices.
//
// Each function pushes one op and returns at once. The destination comes first. Arguments that do not fit make a wrong
// push: the op fails unrun, and the destination holds the error. [Copy] takes any dtype, [Fill] any but
// tensor.F8E8M0, and the others float32 or float64. Copy and Fill take tensors on devices too, and to the others such a
// tensor is a wrong push.
//
// The arithmetic is gonum's, or that of the BLAS that the program has given to gonum. [Gemm] describes the exception.
package linalg
