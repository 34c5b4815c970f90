package horovod

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/base/share"
	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/tensor"
)

// signature is all that the ranks must agree on in a call.
type signature struct {
	kind                kind
	op                  collective.ReduceOp
	root                int
	wire                tensor.DType // 0: each tensor's own
	prescale, postscale float64
	layouts             []layout // with a first dimension of 0 where the ranks may differ in it
	settings            []string // of the optimizer, in its comparison
}

type layout struct {
	dtype tensor.DType
	shape []int
}

type kind uint8

const (
	kindAllReduce kind = iota
	kindBroadcast
	kindAllGather
	kindReduceScatter
	kindAllToAll
	kindValue
	kindGather
	kindScatter
	kindBarrier
	kindAllGatherInto
	kindMessage // a send, and its receive

	kinds
)

func (k kind) String() string {
	return [kinds]string{
		"allreduce", "broadcast", "allgather", "reducescatter", "alltoall", "broadcast value", "gather", "scatter", "barrier",
		"allgatherinto", "message",
	}[k]
}

// sized tells whether the op sizes its own output.
func (k kind) sized() bool { return k == kindAllGather || k == kindAllToAll || k == kindValue }

func (k kind) rooted() bool { return k == kindBroadcast || k == kindValue }

// shared tells whether one of the op's tensors is whole, and the other this rank's share of it.
func (k kind) shared() bool { return k == kindReduceScatter || k == kindAllGatherInto }

// ragged tells whether the ranks may differ in the first dimension.
func (k kind) ragged() bool { return k.sized() || k == kindGather || k == kindScatter }

func product(dimensions []int) int {
	n := 1
	for _, d := range dimensions {
		n *= d
	}
	return n
}

func (l layout) len() int { return product(l.shape) }

// rowLen is the number of elements for each index of the first dimension.
func (l layout) rowLen() int { return product(l.shape[1:]) }

// share returns the elements of a rank's share of the rows.
func (l layout) share(rank, size int) (from, to int) {
	from, to = share.Of(l.shape[0], rank, size)
	return from * l.rowLen(), to * l.rowLen()
}

func (s *signature) scaled() bool { return s.prescale != 1 || s.postscale != 1 }

func (s *signature) bytes() (n int) {
	for _, l := range s.layouts {
		n += l.len() * l.dtype.Size()
	}
	return n
}

// bitsOfOne is taken off a factor, so that the usual one travels as a byte.
var bitsOfOne = math.Float64bits(1)

// encodeOr encodes the signature. If that gives known, it allocates nothing.
func (s *signature) encodeOr(known agree.Signature) agree.Signature {
	b := s.appendTo(make([]byte, 0, 64))
	if string(b) == string(known) {
		return known
	}
	return agree.Signature(b)
}

func (s *signature) appendTo(b []byte) []byte {
	prescale, postscale := math.Float64bits(s.prescale)^bitsOfOne, math.Float64bits(s.postscale)^bitsOfOne
	for _, n := range [...]int{int(s.kind), int(s.op), s.root, int(s.wire), int(prescale), int(postscale), len(s.layouts)} {
		b = wire.AppendInt(b, n)
	}
	for _, l := range s.layouts {
		b = wire.AppendInt(wire.AppendInt(b, int(l.dtype)), len(l.shape))
		for _, d := range l.shape {
			b = wire.AppendInt(b, d)
		}
	}
	b = wire.AppendInt(b, len(s.settings))
	for _, setting := range s.settings {
		b = wire.AppendBytes(b, setting)
	}
	return b
}

func parseSignature(text agree.Signature) (s signature, err error) {
	r := wire.NewReader([]byte(text))
	float := func() float64 { return math.Float64frombits(uint64(r.Int(math.MinInt, math.MaxInt)) ^ bitsOfOne) }
	s.kind, s.op = kind(r.Int(0, int(kinds)-1)), collective.ReduceOp(r.Int(0, math.MaxUint8))
	s.root, s.wire = r.Int(0, math.MaxInt32), tensor.DType(r.Int(0, int(tensor.BF16)))
	s.prescale, s.postscale = float(), float()
	for range r.Count() {
		l := layout{dtype: r.DType()}
		for range r.Count() {
			l.shape = append(l.shape, r.Int(0, math.MaxInt))
		}
		s.layouts = append(s.layouts, l)
	}
	for range r.Count() {
		s.settings = append(s.settings, r.Text())
	}
	return s, r.Close()
}

// contrast puts two encoded signatures that differ into words. Of optimizers' settings, it gives only those that differ.
func contrast(a, b agree.Signature) (inA, inB string) {
	// A signature that does not parse has no settings to compare, and describe says what is wrong with it.
	first, _ := parseSignature(a)
	second, _ := parseSignature(b)
	lacking := func(settings, other []string) string {
		differing := slices.DeleteFunc(slices.Clone(settings), func(s string) bool { return slices.Contains(other, s) })
		return strings.Join(differing, " and ")
	}
	return cmp.Or(lacking(first.settings, second.settings), describe(a)), cmp.Or(lacking(second.settings, first.settings), describe(b))
}

// describeInFull is describe with an optimizer's settings, so that signatures that differ read differently.
func describeInFull(text agree.Signature) string {
	if s, _ := parseSignature(text); len(s.settings) > 0 { // describe says what is wrong with one that does not parse.
		return describe(text) + " with " + strings.Join(s.settings, ", ")
	}
	return describe(text)
}

// describe puts an encoded signature into words.
func describe(text agree.Signature) string {
	s, err := parseSignature(text)
	if err != nil {
		return "a " + err.Error()
	}
	words := []string{s.kind.String()}
	if s.op == Adasum {
		words = append(words, "(adasum)")
	} else if s.kind == kindAllReduce || s.kind == kindReduceScatter {
		words = append(words, fmt.Sprintf("(%v)", s.op))
	}
	for i, l := range s.layouts {
		shape := fmt.Sprint(l.shape)
		if s.kind.ragged() {
			shape = strings.Replace(shape, "[0", "[any", 1)
		}
		link := "and"
		if i == 0 {
			link = "of"
		}
		words = append(words, link, l.dtype.String()+shape)
	}
	if s.kind.rooted() {
		words = append(words, fmt.Sprint("from root ", s.root))
	}
	if s.scaled() {
		words = append(words, fmt.Sprintf("scaled by %v and %v", s.prescale, s.postscale))
	}
	if s.wire != 0 {
		words = append(words, fmt.Sprint("sent as ", s.wire))
	}
	return strings.Join(words, " ")
}
