//go:build linux || darwin

package mpi

import (
	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/tensor"
)

// handle is any of MPI's handles: 32 bits in MPICH's ABI, and a pointer in the others. Both supported processors are
// little-endian, so a zeroed word receives either.
type handle = uintptr

// abi is the constants in which the binary interfaces of MPI differ.
type abi struct {
	name                string
	world, errorsReturn handle
	bytes               handle
	types               map[tensor.DType]handle
	sum, min, max, prod handle
	inPlace, noStatus   uintptr
	anySource           int
	threadMultiple      int32
	// needsExitHandlers is for MPICH 5, which says goodbye to its launcher only in a handler for C's exit.
	needsExitHandlers bool
}

// undefined is MPI_UNDEFINED in every ABI.
const undefined = -32766

// status is as large as MPI_Status in any ABI.
type status [8]int32

// mpichABI is also that of Intel MPI, MVAPICH, Cray MPICH and ParaStation MPI.
func mpichABI() abi {
	return abi{
		name: launcher.MPICH, world: 0x44000000, errorsReturn: 0x54000001, bytes: 0x4c00010d,
		types: map[tensor.DType]handle{tensor.F32: 0x4c00040a, tensor.F64: 0x4c00080b, tensor.I32: 0x4c000439, tensor.I64: 0x4c00083a},
		max:   0x58000001, min: 0x58000002, sum: 0x58000003, prod: 0x58000004,
		inPlace: ^uintptr(0), noStatus: 1, anySource: -2, threadMultiple: 3, needsExitHandlers: true,
	}
}

// openMPIABI takes its handles from the addresses of the library's symbols.
func openMPIABI(symbol func(string) uintptr) abi {
	at := func(name string) handle { return symbol("ompi_mpi_" + name) }
	return abi{
		name: launcher.OpenMPI, world: at("comm_world"), errorsReturn: at("errors_return"), bytes: at("byte"),
		types: map[tensor.DType]handle{tensor.F32: at("float"), tensor.F64: at("double"), tensor.I32: at("int32_t"), tensor.I64: at("int64_t")},
		max:   at("op_max"), min: at("op_min"), sum: at("op_sum"), prod: at("op_prod"),
		inPlace: 1, noStatus: 0, anySource: -1, threadMultiple: 3,
	}
}

// standardABI is version 1 of the ABI that MPI 5 defines, whose library is libmpi_abi.
func standardABI() abi {
	return abi{
		name: "standard MPI", world: 0x101, errorsReturn: 0x143, bytes: 0x247,
		types: map[tensor.DType]handle{tensor.F32: 0x210, tensor.F64: 0x214, tensor.I32: 0x250, tensor.I64: 0x258},
		sum:   0x21, min: 0x22, max: 0x23, prod: 0x24,
		inPlace: 1, noStatus: 0, anySource: -1, threadMultiple: 4096, needsExitHandlers: true,
	}
}
