package snapshot

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/sourcegraph/conc/panics"
	"go.uber.org/zap"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Take copies result, and all that it refers to. Nothing may change them meanwhile. It fails if a device cannot give a
// tensor's data, as when it has been closed.
func Take(result any) (root *Value, err error) {
	c := copier{copies: map[reference]*Value{}, unreadable: &err}
	root = c.copy(reflect.ValueOf(&result).Elem())
	for _, held := range root.parts {
		held.value.identity = nil // No field of the result itself is left out, even if every run has the same one.
	}
	return root, err
}

// copier takes one snapshot. Each reflect.Value that it handles is addressable, and so can be read even if it comes from
// an unexported field.
type copier struct {
	// copies makes a cycle end, and what is shared be copied once.
	copies map[reference]*Value
	// unreadable gets the first failure to read from a device.
	unreadable *error
	// inError says that the value is part of an error, where it may hold a stack.
	inError bool
	// errorText is the text of the innermost such error, of which a field may hold a copy, and sortedText is its ErrorText.
	errorText, sortedText string
}

// reference is a pointer, a slice or a map.
type reference struct {
	address unsafe.Pointer
	length  int
	typ     reflect.Type
}

func (c copier) copy(v reflect.Value) *Value {
	copied := new(Value)
	switch v.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		if v.IsNil() {
			return &Value{text: "nil"}
		}
		key := reference{address: v.UnsafePointer(), typ: v.Type()}
		if v.Kind() == reflect.Slice {
			key.length = v.Len()
		}
		if earlier := c.copies[key]; earlier != nil {
			return earlier
		}
		c.copies[key] = copied
	}
	*copied = c.contents(v)
	return copied
}

// copyOf is copy for a value that is not addressable.
func (c copier) copyOf(v reflect.Value) *Value {
	addressable := reflect.New(v.Type()).Elem()
	addressable.Set(v)
	return c.copy(addressable)
}

func (c copier) contents(v reflect.Value) Value {
	if isOfDriver(v.Type()) {
		return Value{text: "a " + v.Type().String()}
	}
	switch v.Kind() {
	case reflect.Interface:
		return c.ofInterface(v)
	case reflect.Pointer:
		return c.ofPointer(v)
	case reflect.Struct:
		return c.ofStruct(v)
	case reflect.Slice, reflect.Array:
		return c.ofSequence(v)
	case reflect.Map:
		return c.ofMap(v)
	case reflect.String:
		return c.ofText(v.String())
	case reflect.Uintptr:
		if v.Type() == reflect.TypeFor[device.Handle]() && !v.IsZero() {
			return Value{text: "a device.Handle"} // It is an address, which depends on what was allocated before.
		}
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		// Each run makes its own, and there is no looking inside.
		if v.IsNil() {
			return Value{text: "nil"}
		}
		return Value{text: "a " + v.Type().String()}
	}
	return Value{text: scalarText(v)}
}

// isOfDriver tells whether t is of a package below device, such as a kernel of OpenCL, whose handles differ from run to run.
// To name those types would link their drivers into every test.
func isOfDriver(t reflect.Type) bool {
	isHandleOrHoldsOne := t.Kind() == reflect.Uintptr || t.Kind() == reflect.Struct
	return isHandleOrHoldsOne && strings.HasPrefix(t.PkgPath(), reflect.TypeFor[device.Device]().PkgPath()+"/")
}

func (c copier) ofText(text string) Value {
	if c.inError {
		text = WithoutStacks(text)
		if text == c.errorText {
			text = c.sortedText
		}
	}
	return Value{text: strconv.Quote(text)}
}

func (c copier) ofInterface(v reflect.Value) Value {
	if v.IsNil() {
		return Value{text: "nil"}
	}
	text := "a value of type " + v.Elem().Type().String()
	switch held := v.Interface().(type) {
	case reflect.Type:
		return Value{text: "the type " + held.String()}
	case testing.TB:
		return Value{text: "a test"}
	case error:
		// The text is what a reader knows an error by. Its fields are compared too, since the text need not show them all.
		c.inError, c.errorText, c.sortedText = true, plainText(held), ErrorText(held)
		text += " " + strconv.Quote(c.sortedText)
	}
	if v.Type() == reflect.TypeFor[context.Context]() || isPlainContext(v.Elem().Type()) {
		return Value{text: "a context"}
	}
	return Value{text: text, parts: []part{{step: "", value: c.copyOf(v.Elem())}}}
}

// isPlainContext is false for a user's type that embeds a context, since its other fields may be results.
func isPlainContext(t reflect.Type) bool {
	if !t.Implements(reflect.TypeFor[context.Context]()) {
		return false
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return slices.Contains([]string{"context", "os/signal", reflect.TypeFor[engine.Engine]().PkgPath()}, t.PkgPath())
}

func (c copier) ofPointer(v reflect.Value) Value {
	copied := Value{text: "a " + v.Type().String(), parts: []part{{step: "", value: c.copy(v.Elem())}}}
	if v.Elem().Kind() == reflect.Struct && v.Type() != reflect.TypeFor[*tensor.Tensor]() {
		copied.identity = v.UnsafePointer()
	}
	return copied
}

func (c copier) ofStruct(v reflect.Value) Value {
	copied := Value{text: "a " + v.Type().String()}
	switch s := v.Addr().Interface().(type) {
	case *tensor.Tensor:
		return c.ofBuffer(s.Buffer(), s.Shape())
	case *tensor.Buffer:
		return c.ofBuffer(*s, []int{s.Len()})
	case *time.Time:
		return Value{text: s.Format(time.RFC3339Nano)}
	case *sync.Map:
		plain := map[any]any{}
		for key, value := range s.Range {
			plain[key] = value
		}
		return c.ofMap(reflect.ValueOf(plain))
	case *panics.Recovered:
		copied.parts = []part{{step: ".Value", value: c.copy(reflect.ValueOf(&s.Value).Elem())}}
		return copied
	case *vars.Var, *dep.Var, *engine.Engine, *collective.Group, *horovod.Session, *kvstore.Store, *zap.Logger, *testing.T, *testing.B,
		*sync.Mutex, *sync.RWMutex, *sync.WaitGroup, *sync.Cond, *sync.Pool,
		*device.Device, *device.Queue, device.Accelerator, device.Stream, staging.Memory:
		// These have run the program, and are no part of what it has computed.
		return copied
	}
	if v.Type().PkgPath() == "sync/atomic" && strings.HasPrefix(v.Type().Name(), "Pointer[") {
		copied.parts = []part{{step: ".Load()", value: c.copyOf(v.Addr().MethodByName("Load").Call(nil)[0])}}
		return copied
	}
	for field, value := range v.Fields() {
		if field.Name != "_" {
			readable := reflect.NewAt(field.Type, value.Addr().UnsafePointer()).Elem()
			copied.parts = append(copied.parts, part{step: "." + field.Name, value: c.copy(readable)})
		}
	}
	return copied
}

func (c copier) ofSequence(v reflect.Value) Value {
	if c.inError && v.Type() == reflect.TypeFor[[]error]() {
		if errs, _ := reflect.TypeAssert[[]error](v); hasOpFailure(errs) {
			v = reflect.ValueOf(sortedByText(errs))
		}
	}
	copied := Value{text: fmt.Sprintf("a %v of length %d", v.Type(), v.Len())}
	switch element := v.Type().Elem(); {
	case c.inError && element.Kind() == reflect.Uintptr:
		return Value{text: "a stack"}
	case c.inError && v.Kind() == reflect.Slice && element.Kind() == reflect.Uint8:
		return c.ofText(string(v.Bytes()))
	case isScalar(element.Kind()):
		copied.numbers, copied.shape = reflect.MakeSlice(reflect.SliceOf(element), v.Len(), v.Len()), []int{v.Len()}
		reflect.Copy(copied.numbers, v)
	default:
		for i := range v.Len() {
			copied.parts = append(copied.parts, part{step: fmt.Sprintf("[%d]", i), value: c.copy(v.Index(i))})
		}
	}
	return copied
}

func (c copier) ofMap(v reflect.Value) Value {
	copied := Value{text: "a " + v.Type().String(), entries: map[string][]entry{}}
	for key, value := range v.Seq2() {
		text := keyText(key)
		copied.entries[text] = append(copied.entries[text], entry{c.copyOf(key), c.copyOf(value)})
	}
	return copied
}

// keyText describes a key without any address, so that it is the same in every run.
func keyText(key reflect.Value) string {
	var parts []string
	switch kind := key.Kind(); {
	case isScalar(kind):
		return scalarText(key)
	case kind == reflect.String:
		return strconv.Quote(WithoutStacks(key.String()))
	case kind == reflect.Interface && !key.IsNil():
		return keyText(key.Elem())
	case kind == reflect.Struct && key.Type() != reflect.TypeFor[time.Time]():
		for _, field := range key.Fields() {
			parts = append(parts, keyText(field))
		}
	case kind == reflect.Array:
		for _, element := range key.Seq2() {
			parts = append(parts, keyText(element))
		}
	default:
		return "a " + key.Type().String()
	}
	return "{" + strings.Join(parts, ", ") + "}"
}
