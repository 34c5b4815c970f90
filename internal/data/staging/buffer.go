package staging

import "github.com/varflow/varflow/tensor"

// NewBeside returns n elements that live where b does. On a device they have no particular value, and take no memory
// until they are used. [Release] gives that back sooner than the garbage collector would.
func NewBeside(b tensor.Buffer, dtype tensor.DType, n int) tensor.Buffer {
	if device := DeviceOf(b); device != nil {
		return device.NewBuffer(dtype, n)
	}
	return tensor.NewBuffer(dtype, n)
}

// Release ends the use of a buffer of [NewBeside].
func Release(b tensor.Buffer) {
	if memory, _ := MemoryOf(b); memory != nil {
		memory.Release()
	}
}

// Size returns the bytes in b.
func Size(b tensor.Buffer) int { return b.Len() * b.DType().Size() }

// As returns the memory of b as another dtype, of which it must hold a whole number.
func As(dtype tensor.DType, b tensor.Buffer) tensor.Buffer {
	if memory, offset := MemoryOf(b); memory != nil {
		return BufferIn(memory, dtype, offset, Size(b))
	}
	return tensor.BufferOfBytes(dtype, b.Bytes())
}

// Part returns one rank's elements of b, which has a part for each of counts.
func Part(b tensor.Buffer, counts []int, rank int) tensor.Buffer {
	before := 0
	for _, n := range counts[:rank] {
		before += n
	}
	return b.Slice(before, before+counts[rank])
}
