package horovod

import (
	"fmt"
	"math"
	"strings"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/wire"
	"github.com/varflow/varflow/tensor"
)

// signature is all that the ranks must agree on in a call.
type signature struct {
	kind    kind
	op      collective.ReduceOp
	root    int
	layouts []layout
}

type layout struct {
	dtype tensor.DType
	shape []int
}

type kind uint8

const (
	kindAllReduce kind = iota
	kindBroadcast

	kinds
)

func (k kind) String() string { return [kinds]string{"allreduce", "broadcast"}[k] }

func layoutsOf(tensors ...*tensor.Tensor) []layout {
	var layouts []layout
	for _, t := range tensors {
		if t != nil {
			layouts = append(layouts, layout{t.DType(), t.Shape()})
		}
	}
	return layouts
}

func (l layout) len() int {
	n := 1
	for _, d := range l.shape {
		n *= d
	}
	return n
}

func (s *signature) bytes() (n int) {
	for _, l := range s.layouts {
		n += l.len() * l.dtype.Size()
	}
	return n
}

func (s *signature) encode() string {
	b := make([]byte, 0, 64)
	for _, n := range [...]int{int(s.kind), int(s.op), s.root, len(s.layouts)} {
		b = wire.AppendInt(b, n)
	}
	for _, l := range s.layouts {
		b = wire.AppendInt(wire.AppendInt(b, int(l.dtype)), len(l.shape))
		for _, d := range l.shape {
			b = wire.AppendInt(b, d)
		}
	}
	return string(b)
}

func parseSignature(text string) (s signature, err error) {
	r := wire.NewReader([]byte(text))
	s.kind, s.op = kind(r.Int(0, int(kinds)-1)), collective.ReduceOp(r.Int(0, math.MaxUint8))
	s.root = r.Int(0, math.MaxInt32)
	for range r.Count() {
		l := layout{dtype: tensor.DType(r.Int(int(tensor.F16), int(tensor.I64)))}
		for range r.Count() {
			l.shape = append(l.shape, r.Int(0, math.MaxInt))
		}
		s.layouts = append(s.layouts, l)
	}
	return s, r.Close()
}

// describe puts an encoded signature into words.
func describe(text string) string {
	s, err := parseSignature(text)
	if err != nil {
		return "a " + err.Error()
	}
	var tensors []string
	for _, l := range s.layouts {
		tensors = append(tensors, fmt.Sprintf("%v%v", l.dtype, l.shape))
	}
	if s.kind == kindBroadcast {
		return fmt.Sprintf("%v of %s from root %d", s.kind, strings.Join(tensors, " "), s.root)
	}
	return fmt.Sprintf("%v (%v) of %s", s.kind, s.op, strings.Join(tensors, " "))
}
