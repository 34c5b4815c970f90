package snapshot

import (
	"context"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"unsafe"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// Value is a copy of a Go value. Two are the same if their texts, numbers, parts and entries are. They form a graph, which
// has a cycle where the original has one.
type Value struct {
	// text is all of a scalar, and of anything else what can be said without its contents, such as a type and a length.
	text string
	// numbers is a copy of a slice of scalars, which would take too much memory as parts. It is invalid if there is none.
	numbers reflect.Value
	// shape divides numbers into dimensions.
	shape []int
	parts []part
	// entries are those of a map, by the texts of their keys. Several share a text if their keys are NaNs or pointers.
	entries map[string][]entry
	// identity is the address of a struct that the result only refers to. It also keeps that address from being used again.
	identity unsafe.Pointer
}

// part is a field, an element, or what a pointer or an interface holds.
type part struct {
	// step is how Go would select it, as in ".Loss" or "[3]".
	step  string
	value *Value
	// leftOut is set by LeaveOutCarriedState.
	leftOut bool
}

type entry struct{ key, value *Value }

func isScalar(kind reflect.Kind) bool { return reflect.Bool <= kind && kind <= reflect.Complex128 }

// scalarText gives each number a text of its own, so that -0 is not 0, except that all NaNs have one. It calls no String
// method of the user's, which might give two values one name.
func scalarText(v reflect.Value) string {
	switch {
	case v.Type() == reflect.TypeFor[tensor.Float16]():
		return fmt.Sprint(tensor.Float16(v.Uint()).Float32())
	case v.Type() == reflect.TypeFor[tensor.BFloat16]():
		return fmt.Sprint(tensor.BFloat16(v.Uint()).Float32())
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10)
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10)
	case v.CanFloat():
		return strconv.FormatFloat(v.Float(), 'g', -1, v.Type().Bits())
	case v.CanComplex():
		return strconv.FormatComplex(v.Complex(), 'g', -1, v.Type().Bits())
	}
	return strconv.FormatBool(v.Bool())
}

// elementTypes has the Go types of the dtypes. Those that it lacks are shown as bytes.
var elementTypes = map[tensor.DType]reflect.Type{
	tensor.F16: reflect.TypeFor[tensor.Float16](), tensor.BF16: reflect.TypeFor[tensor.BFloat16](),
	tensor.F32: reflect.TypeFor[float32](), tensor.F64: reflect.TypeFor[float64](), tensor.C64: reflect.TypeFor[complex64](),
	tensor.I8: reflect.TypeFor[int8](), tensor.I16: reflect.TypeFor[int16](),
	tensor.I32: reflect.TypeFor[int32](), tensor.I64: reflect.TypeFor[int64](),
	tensor.U16: reflect.TypeFor[uint16](), tensor.U32: reflect.TypeFor[uint32](), tensor.U64: reflect.TypeFor[uint64](),
}

// ofBuffer copies the data of a buffer or a tensor, from the host or from a device.
func (c copier) ofBuffer(b tensor.Buffer, shape []int) Value {
	text := fmt.Sprint(b.DType(), " ", shape)
	if !staging.HasValue(b) {
		return Value{text: text + " with no value"} // What such memory happens to hold would differ from run to run.
	}
	element, ok := elementTypes[b.DType()]
	if !ok {
		element = reflect.TypeFor[byte]()
	}
	n := staging.Size(b) / int(element.Size())
	numbers := reflect.MakeSlice(reflect.SliceOf(element), n, n)
	if err := staging.Copy(context.Background(), tensor.BufferOf(bytesOf(numbers)), b); err != nil && *c.unreadable == nil {
		*c.unreadable = fmt.Errorf("a tensor %s in the result cannot be read: %w", text, err)
	}
	return Value{text: text, numbers: numbers, shape: shape}
}

// bytesOf returns the memory of a slice of scalars.
func bytesOf(numbers reflect.Value) []byte {
	return unsafe.Slice((*byte)(numbers.UnsafePointer()), numbers.Len()*int(numbers.Type().Elem().Size()))
}

// stack matches what debug.Stack returns: a heading, and two lines for each frame or one for those left out.
var stack = regexp.MustCompile(`goroutine \d+ \[.*\]:\n(?:.+\n\t.*\n?|\.\.\..*\n)*`)

// WithoutStacks removes the stacks from the text of an error, since their addresses differ from run to run.
func WithoutStacks(text string) string { return stack.ReplaceAllString(text, "") }
