package opencl

import (
	"errors"
	"fmt"
	"strings"

	"github.com/varflow/varflow/tensor"
)

// addressSpace is where a parameter's data lies. Constant memory counts as global, since both are given as buffers.
type addressSpace uint8

const (
	unknownSpace addressSpace = iota
	globalSpace
	localSpace
	privateSpace
)

// parameter is one of a kernel's. OpenCL checks only an argument's size, so without this an int would pass for a float,
// and a long for a buffer, which crashes.
type parameter struct {
	index    int
	name     string
	typeName string
	space    addressSpace
	// dtype is that of its value, or of what it points to. It is 0 for a vector, a struct or a typedef, which take any.
	dtype tensor.DType
}

var dtypesByName = map[string]tensor.DType{
	"char": tensor.I8, "short": tensor.I16, "int": tensor.I32, "long": tensor.I64,
	"uchar": tensor.U8, "ushort": tensor.U16, "uint": tensor.U32, "ulong": tensor.U64,
	"half": tensor.F16, "float": tensor.F32, "double": tensor.F64,
}

func (l *library) parametersOf(kernel uintptr) ([]parameter, error) {
	count, err := query[uint32](&l.getKernelInfo, kernel, clKernelNumArgs)
	if err != nil {
		return nil, err
	}
	parameters := make([]parameter, count)
	for i := range parameters {
		parameters[i].index = i
		// An implementation may know nothing of a program that it has taken from its cache.
		if err := l.describeParameter(kernel, &parameters[i]); err != nil && !errors.Is(err, clKernelArgInfoNotAvailable) {
			return nil, err
		}
	}
	return parameters, nil
}

func (l *library) describeParameter(kernel uintptr, p *parameter) error {
	qualifier, qualifierErr := query[uint32](&l.getKernelArgInfo, kernel, uintptr(p.index), clKernelArgAddressQualifier)
	name, nameErr := queryText(&l.getKernelArgInfo, kernel, uintptr(p.index), clKernelArgName)
	typeName, typeErr := queryText(&l.getKernelArgInfo, kernel, uintptr(p.index), clKernelArgTypeName)
	if err := errors.Join(qualifierErr, nameErr, typeErr); err != nil {
		return err
	}
	p.name, p.typeName, p.dtype = name, typeName, dtypesByName[strings.TrimRight(typeName, " *")]
	switch qualifier {
	case clKernelArgAddressLocal:
		p.space = localSpace
	case clKernelArgAddressPrivate:
		p.space = privateSpace
	default:
		p.space = globalSpace
	}
	return nil
}

func (p *parameter) takes(v value) bool {
	switch {
	case v.space == localSpace && v.size <= 0:
		return false
	case p.space == unknownSpace:
		return true
	case p.space != v.space:
		return false
	case p.space == localSpace || p.dtype == 0 || p.dtype == v.dtype:
		return true
	}
	// A pointer to an unsigned type is how a kernel reads the bits of others, such as bfloat16, or plain bytes.
	isBits := p.space == globalSpace && strings.HasPrefix(p.typeName, "u")
	return isBits && (p.dtype == tensor.U8 || p.dtype.Size() == v.dtype.Size())
}

func (p parameter) String() string {
	if p.space == unknownSpace {
		return fmt.Sprintf("parameter %d", p.index)
	}
	prefix := ""
	if p.space == localSpace {
		prefix = "local "
	}
	return fmt.Sprintf("parameter %d (%s%s %s)", p.index, prefix, p.typeName, p.name)
}
