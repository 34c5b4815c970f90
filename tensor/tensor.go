package tensor

import (
	"fmt"
	"math"
	"slices"

	"github.com/varflow/varflow/internal/data/rawbuffer"
	"github.com/varflow/varflow/vars"
)

// Tensor is a buffer with a shape, guarded by a variable. It is a [vars.Ref].
// Its shape, dtype and memory never change, so only its data needs the guard.
// Make one with [New], [Zeros], [Wrap] or [On].
type Tensor struct {
	guard
	buffer Buffer
	shape  []int
}

// guard lets a Tensor embed a Ref without exporting the field.
type guard = vars.Ref

// New returns a tensor of zeros with a variable of its own. No shape means a scalar.
func New[T Element](shape ...int) *Tensor { return Zeros(DTypeOf[T](), shape...) }

// Zeros is [New] for a dtype that is known only at run time.
func Zeros(dtype DType, shape ...int) *Tensor {
	return &Tensor{new(vars.Var), NewBuffer(dtype, count(shape)), append([]int{}, shape...)}
}

// Wrap returns a tensor that uses data without a copy, with a variable of its own. No shape means one dimension.
func Wrap[T Element](data []T, shape ...int) *Tensor {
	return On(new(vars.Var), BufferOf(data), shape...)
}

// On returns a tensor that uses b without a copy, and is guarded by v. No shape means one dimension.
// If v guards more than b, pass vars.Part(v).
func On(v vars.Ref, b Buffer, shape ...int) *Tensor {
	if vars.Of(v) == nil {
		panic("tensor: nil variable")
	}
	elementSize(b.DType())
	if len(shape) == 0 {
		shape = []int{b.Len()}
	}
	return shaped(v, b, shape)
}

func shaped(v vars.Ref, b Buffer, shape []int) *Tensor {
	if n := count(shape); n != b.Len() {
		panic(fmt.Sprintf("tensor: shape %v has %d elements, and the data %d", shape, n, b.Len()))
	}
	return &Tensor{v, b, append([]int{}, shape...)}
}

func count(shape []int) int {
	n := 1
	for _, d := range shape {
		if d < 0 || (d > 0 && n > math.MaxInt/d) {
			panic(fmt.Sprintf("tensor: shape %v is negative or too large", shape))
		}
		n *= d
	}
	return n
}

// Data returns t's elements, and panics if T is not of its dtype or if t is on a device.
// Use them inside an op that declares t, in Engine.Do, or when nothing is pending on t.
func Data[T Element](t *Tensor) []T {
	if t.OnDevice() {
		panic("tensor: the host cannot use the data of " + t.String() + ": copy it with device.Copy")
	}
	return Elements[T](t.buffer)
}

// Buffer returns t's memory, which may be used when [Data] may.
func (t *Tensor) Buffer() Buffer { return t.buffer }

// Shape returns a copy of the dimensions.
func (t *Tensor) Shape() []int {
	shape := make([]int, len(t.shape)) // unlike that of slices.Clone, this can stay on the caller's stack
	copy(shape, t.shape)
	return shape
}

// DType returns the type of the elements.
func (t *Tensor) DType() DType { return t.buffer.DType() }

// Len returns the number of elements.
func (t *Tensor) Len() int { return t.buffer.Len() }

// OnDevice tells whether t is in memory that the host cannot read.
func (t *Tensor) OnDevice() bool { return t.buffer.OnDevice() }

// Like tells whether t and other have the same dtype and shape.
func (t *Tensor) Like(other *Tensor) bool {
	return t.DType() == other.DType() && slices.Equal(t.shape, other.shape)
}

// Version returns the version of t's variable.
func (t *Tensor) Version() uint64 { return vars.Of(t).Version() }

// Reshape returns a view of all of t with another shape.
func (t *Tensor) Reshape(shape ...int) *Tensor { return shaped(t.guard, t.buffer, shape) }

// Slice returns a view of the rows from from up to to, along the first dimension.
// Unless that is all of them, vars.Overwrite of the view means vars.Write.
func (t *Tensor) Slice(from, to int) *Tensor {
	if len(t.shape) == 0 || from < 0 || to < from || to > t.shape[0] {
		panic(fmt.Sprintf("tensor: rows [%d:%d] of %v", from, to, t))
	}
	row := count(t.shape[1:])
	view := &Tensor{t.guard, t.buffer.Slice(from*row, to*row), t.Shape()}
	if view.shape[0] = to - from; view.shape[0] < t.shape[0] {
		view.guard = vars.Part(t)
	}
	return view
}

// String gives the dtype and shape, as in "float32[2 3]" or "float32[2 3] on opencl:0". It does not read the data.
func (t *Tensor) String() string {
	if t == nil {
		return "nil"
	}
	if t.OnDevice() {
		return fmt.Sprintf("%v%v on %s", t.DType(), t.shape, rawbuffer.Buffer(t.buffer).Form().Memory.DeviceName())
	}
	return fmt.Sprintf("%v%v", t.DType(), t.shape)
}
