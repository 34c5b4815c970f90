package kernel

import (
	"math/bits"
	"sync"
	"unsafe"

	"github.com/varflow/varflow/tensor"
)

// blockBytes is how much is combined at a time, so that a running result stays in the first-level cache.
const blockBytes = 8 << 10

// scratch holds a running result and one widened operand.
type scratch struct{ a, b [blockBytes / 8]uint64 }

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func words[T number](w *[blockBytes / 8]uint64) []T {
	return view[T](unsafe.Slice((*byte)(unsafe.Pointer(w)), blockBytes))
}

// Reduce combines srcs element by element, in their order, into every one of dsts.
// All have one length and are aligned for dtype. A destination may be one of the sources, but not overlap one.
// The caller must have refused a dtype that has no arithmetic.
//
// Half floats accumulate in float32 and are rounded once. Average divides the sum by len(srcs); for integers it is
// the exact sum, truncated toward zero. Other integer results wrap around. Min and Max keep a NaN.
func Reduce(dtype tensor.DType, op Op, dsts, srcs [][]byte) { active.reduce(dtype, op, dsts, srcs) }

func (s *set) reduce(dtype tensor.DType, op Op, dsts, srcs [][]byte) {
	b := block{srcs: srcs}
	step := blockBytes
	half := IsHalf(dtype)
	if half {
		step /= 2
	}
	if half || len(srcs) > 2 {
		b.room, _ = scratches.Get().(*scratch)
		defer scratches.Put(b.room)
	}
	for from, size := 0, len(srcs[0]); from < size; from += step {
		b.from, b.to = from, min(from+step, size)
		out := dsts[0][b.from:b.to]
		switch {
		case len(srcs) == 1:
			copy(out, srcs[0][b.from:b.to])
		case half:
			s.reduceHalves(s.half(dtype), op, view[uint16](out), &b)
		case dtype == tensor.F32:
			s.f32.reduce(op, view[float32](out), &b)
		case dtype == tensor.F64:
			s.f64.reduce(op, view[float64](out), &b)
		case dtype == tensor.I8:
			reduceIntegers(op, view[int8](out), &b, &int8Ops)
		case dtype == tensor.U8:
			reduceIntegers(op, view[uint8](out), &b, &uint8Ops)
		case dtype == tensor.I32:
			reduceIntegers(op, view[int32](out), &b, &int32Ops)
		case dtype == tensor.I64:
			reduceIntegers(op, view[int64](out), &b, &int64Ops)
		default:
			panic("kernel: " + dtype.String() + " has no arithmetic")
		}
		for _, dst := range dsts[1:] {
			copy(dst[b.from:b.to], out)
		}
	}
}

// block is a range of bytes of each source.
type block struct {
	srcs     [][]byte
	from, to int
	room     *scratch
}

func operand[T number](b *block, i int) []T { return view[T](b.srcs[i][b.from:b.to]) }

// fold writes out last, since it may be any of the operands.
func fold[T number](combine pairwise[T], out []T, b *block) {
	result, last := operand[T](b, 0), len(b.srcs)-1
	for i := 1; i < last; i++ {
		running := words[T](&b.room.a)[:len(out)]
		combine(running, result, operand[T](b, i))
		result = running
	}
	combine(out, result, operand[T](b, last))
}

func (f *floatSet[T]) combiner(op Op) pairwise[T] {
	if op == Average {
		op = Sum
	}
	return f.combine[op]
}

func (f *floatSet[T]) reduce(op Op, out []T, b *block) {
	if fold(f.combiner(op), out, b); op == Average {
		f.divideBy(out, len(b.srcs))
	}
}

func (f *floatSet[T]) divideBy(x []T, n int) {
	if n&(n-1) == 0 {
		f.scale(x, x, 1/T(n)) // the same result, sooner
	} else {
		f.divide(x, x, T(n))
	}
}

func (s *set) reduceHalves(h *halfSet, op Op, out []uint16, b *block) {
	result, next := words[float32](&b.room.a)[:len(out)], words[float32](&b.room.b)[:len(out)]
	h.widen(result, operand[uint16](b, 0))
	for i := 1; i < len(b.srcs); i++ {
		h.widen(next, operand[uint16](b, i))
		s.f32.combiner(op)(result, result, next)
	}
	if op == Average {
		s.f32.divideBy(result, len(b.srcs))
	}
	h.narrow(out, result)
}

var (
	int8Ops  = portableOps[int8]()
	uint8Ops = portableOps[uint8]()
	int32Ops = portableOps[int32]()
	int64Ops = portableOps[int64]()
)

func reduceIntegers[T integer](op Op, out []T, b *block, ops *[opCount]pairwise[T]) {
	if op != Average {
		fold(ops[op], out, b)
		return
	}
	for j := range out {
		var high, low uint64 // a signed sum in 128 bits
		for i := range b.srcs {
			x := int64(operand[T](b, i)[j])
			var carry uint64
			low, carry = bits.Add64(low, uint64(x), 0)
			high += uint64(x>>63) + carry
		}
		out[j] = T(quotient(high, low, uint64(len(b.srcs))))
	}
}

// quotient divides a signed number of 128 bits by n, toward zero. The result must fit.
func quotient(high, low, n uint64) int64 {
	if int64(high) >= 0 {
		q, _ := bits.Div64(high, low, n)
		return int64(q)
	}
	low, borrow := bits.Sub64(0, low, 0)
	q, _ := bits.Div64(-high-borrow, low, n)
	return -int64(q)
}
