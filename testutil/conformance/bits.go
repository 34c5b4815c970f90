package conformance

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
)

// dtypes are those that have arithmetic. A back end sees no others.
var (
	floatTypes   = []tensor.DType{tensor.F16, tensor.BF16, tensor.F32, tensor.F64}
	integerTypes = []tensor.DType{tensor.I8, tensor.U8, tensor.I32, tensor.I64}
	dtypes       = slices.Concat(floatTypes, integerTypes)
)

// floatFormat is the layout of a float: from the top, a sign, an exponent and a fraction.
type floatFormat struct{ exponentBits, fractionBits int }

func formatOf(dtype tensor.DType) floatFormat {
	switch dtype {
	case tensor.F16:
		return floatFormat{5, 10}
	case tensor.BF16:
		return floatFormat{8, 7}
	case tensor.F32:
		return floatFormat{8, 23}
	}
	return floatFormat{11, 52}
}

func (f floatFormat) sign() uint64     { return 1 << (f.exponentBits + f.fractionBits) }
func (f floatFormat) infinity() uint64 { return (1<<f.exponentBits - 1) << f.fractionBits }
func (f floatFormat) quietNaN() uint64 { return f.infinity() | 1<<(f.fractionBits-1) }

// powerOfTwo returns the bits of 2^exponent, which must be a normal number.
func (f floatFormat) powerOfTwo(exponent int) uint64 {
	bias := 1<<(f.exponentBits-1) - 1
	return uint64(bias+exponent) << f.fractionBits
}

// edgeBits returns the values of a dtype at which arithmetic goes wrong.
func edgeBits(dtype tensor.DType) []uint64 {
	if !dtype.IsFloat() {
		top := uint64(1) << (8*dtype.Size() - 1)
		// The odd numbers just past 2^24 and 2^53 are the first that float32 and float64 do not hold.
		positive := []uint64{1, 2, 3, top / 2, top - 2, top - 1, 1<<24 + 1, 1<<32 + 1, 1<<53 + 1}
		edges := []uint64{0, top}
		for _, bits := range positive {
			edges = append(edges, bits, -bits)
		}
		return edges
	}
	f := formatOf(dtype)
	leastNormal, one := uint64(1)<<f.fractionBits, f.powerOfTwo(0)
	positive := []uint64{
		0, 1, leastNormal - 1, leastNormal,
		f.powerOfTwo(-f.fractionBits - 1), // Added to one of the next two, this is halfway between two floats.
		one, one + 1,
		f.infinity() - 1, f.infinity(), f.quietNaN(),
		f.sign() - 1, // Rounding this NaN by adding to its bits makes a zero.
	}
	var edges []uint64
	for _, bits := range positive {
		edges = append(edges, bits, bits|f.sign())
	}
	return edges
}

// setBits sets one element to as many of the low bits as it has.
func setBits(element tensor.Buffer, bits uint64) {
	switch data := element.Bytes(); len(data) {
	case 1:
		data[0] = byte(bits)
	case 2:
		binary.NativeEndian.PutUint16(data, uint16(bits))
	case 4:
		binary.NativeEndian.PutUint32(data, uint32(bits))
	default:
		binary.NativeEndian.PutUint64(data, bits)
	}
}

// bitsOf returns the first element of data.
func bitsOf(dtype tensor.DType, data []byte) uint64 {
	switch dtype.Size() {
	case 1:
		return uint64(data[0])
	case 2:
		return uint64(binary.NativeEndian.Uint16(data))
	case 4:
		return uint64(binary.NativeEndian.Uint32(data))
	}
	return binary.NativeEndian.Uint64(data)
}

// unifyNaNs gives all NaNs the same bits, since processors differ in which NaN they pass on.
func unifyNaNs(b tensor.Buffer) {
	if !b.DType().IsFloat() {
		return
	}
	f, size := formatOf(b.DType()), b.DType().Size()
	for i := range b.Len() {
		if bitsOf(b.DType(), b.Bytes()[i*size:])&^f.sign() > f.infinity() {
			setBits(b.Slice(i, i+1), f.quietNaN())
		}
	}
}

// describeElement returns the value and the bits of the first element of data.
func describeElement(dtype tensor.DType, data []byte) string {
	bits := bitsOf(dtype, data)
	if !dtype.IsFloat() {
		unused := 64 - 8*dtype.Size()
		return fmt.Sprintf("%d (%#x)", int64(bits<<unused)>>unused, bits)
	}
	element, wide := tensor.NewBuffer(dtype, 1), []float64{math.NaN()}
	setBits(element, bits)
	kernel.Convert(tensor.BufferOf(wide), element, 1)
	return fmt.Sprintf("%g (%#x)", wide[0], bits)
}
