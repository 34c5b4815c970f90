//go:build linux || darwin

package mpi

import (
	"github.com/varflow/varflow/internal/launcher"
	"github.com/varflow/varflow/tensor"
)

// handle is any of MPI's handles: a pointer in Open MPI, and 32 bits in MPICH. Both supported processors are
// little-endian, so a zeroed word receives either.
type handle = uintptr

// abi is the constants in which the two families of MPI differ.
type abi struct {
	name                string
	world, errorsReturn handle
	bytes               handle
	types               map[tensor.DType]handle
	sum, min, max, prod handle
	inPlace, noStatus   uintptr
	anySource           int
}

const (
	threadMultiple = 3
	undefined      = -32766
)

// status is larger than MPI_Status in either family.
type status [8]int32

func mpichABI() abi {
	return abi{
		name: launcher.MPICH, world: 0x44000000, errorsReturn: 0x54000001, bytes: 0x4c00010d,
		types: map[tensor.DType]handle{tensor.F32: 0x4c00040a, tensor.F64: 0x4c00080b, tensor.I32: 0x4c000439, tensor.I64: 0x4c00083a},
		max:   0x58000001, min: 0x58000002, sum: 0x58000003, prod: 0x58000004,
		inPlace: ^uintptr(0), noStatus: 1, anySource: -2,
	}
}

// openMPIABI takes its handles from the addresses of the library's symbols.
func openMPIABI(symbol func(string) uintptr) abi {
	at := func(name string) handle { return symbol("ompi_mpi_" + name) }
	return abi{
		name: launcher.OpenMPI, world: at("comm_world"), errorsReturn: at("errors_return"), bytes: at("byte"),
		types: map[tensor.DType]handle{tensor.F32: at("float"), tensor.F64: at("double"), tensor.I32: at("int32_t"), tensor.I64: at("int64_t")},
		max:   at("op_max"), min: at("op_min"), sum: at("op_sum"), prod: at("op_prod"),
		inPlace: 1, noStatus: 0, anySource: -1,
	}
}
