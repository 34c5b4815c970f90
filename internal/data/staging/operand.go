package staging

import (
	"cmp"

	"github.com/varflow/varflow/tensor"
)

// Operand is one buffer that host code is shown in a round. It is filled from some buffers before the code runs, and
// written to some afterwards. Several buffers, all of one dtype, are joined end to end.
//
// An operand that is a single host buffer is shown as it is, with no copy, and so is the zero Buffer.
type Operand struct{ from, to []tensor.Buffer }

// In is an operand that the host code only reads.
func In(parts ...tensor.Buffer) Operand { return Operand{from: parts} }

// Out is an operand that the host code overwrites whole, without reading it.
func Out(parts ...tensor.Buffer) Operand { return Operand{to: parts} }

// InOut is an operand that the host code changes.
func InOut(parts ...tensor.Buffer) Operand { return Operand{from: parts, to: parts} }

// Through is an operand that is filled from src and written to dst, which is like src. It takes half the memory of an
// In and an Out, where the host code can work in place.
func Through(dst, src tensor.Buffer) Operand {
	return Operand{from: []tensor.Buffer{src}, to: []tensor.Buffer{dst}}
}

// parts returns the buffers that give the operand its dtype and length.
func (o Operand) parts() []tensor.Buffer {
	if len(o.from) > 0 {
		return o.from
	}
	return o.to
}

func (o Operand) dtype() (dtype tensor.DType) {
	for _, part := range o.parts() {
		dtype = cmp.Or(dtype, part.DType())
	}
	return dtype
}

func (o Operand) size() (bytes int) {
	for _, part := range o.parts() {
		bytes += Size(part)
	}
	return bytes
}

// asItIs returns the buffer to show, if the operand needs no copy.
func (o Operand) asItIs() (b tensor.Buffer, ok bool) {
	parts := o.parts()
	switch {
	case o.dtype() == 0:
		return tensor.Buffer{}, true
	case len(parts) > 1 || parts[0].OnDevice():
		return tensor.Buffer{}, false
	}
	return parts[0], len(o.to) == 0 || (!o.to[0].OnDevice() && Same(o.to[0], parts[0]))
}

// device returns that of the first buffer that has one, or nil.
func (o Operand) device() Device {
	for _, parts := range [][]tensor.Buffer{o.from, o.to} {
		for _, part := range parts {
			if part.OnDevice() {
				return DeviceOf(part)
			}
		}
	}
	return nil
}

// slice returns some elements of an operand that joins nothing.
func (o Operand) slice(from, to int) Operand {
	cut := func(parts []tensor.Buffer) []tensor.Buffer {
		if len(parts) == 0 || parts[0].DType() == 0 {
			return parts
		}
		return []tensor.Buffer{parts[0].Slice(from, to)}
	}
	return Operand{cut(o.from), cut(o.to)}
}
