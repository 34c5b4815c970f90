package kvstore

import (
	"math"

	"github.com/varflow/varflow/internal/wire"
	"github.com/varflow/varflow/tensor"
)

// message goes between two ranks. If carries is set, size bytes of data follow it.
//
// A worker sends a request, and the server answers with a reply. A request's data comes with it only if it is short.
// Otherwise the server asks for it with a fetch when it has room, so its memory does not depend on the workers' pace.
type message struct {
	kind     kind
	id       int // of the request, among those of its worker to its server
	priority int
	size     int
	carries  bool

	key   string // or a command's name, or a reply's encoded error
	clock int    // the worker's pushes to the key so far

	dtype       tensor.DType // of an Init
	shape       []int
	compression Compression // of a push
	sparse      bool        // the data of a push, or of the reply to a pull, is only the segments
	segments    []segment
}

type kind uint8

const (
	kindInit kind = iota
	kindPush
	kindSkip // a push that has failed on its worker, and still counts; in Sync mode, the worker's last
	kindPull
	kindGetState
	kindSetState
	kindCommand
	kindBuiltIn

	kindFetch
	kindData
	kindReply
	kindFinished // the sender makes no more requests
	kindBye      // nor does it serve any
)

func (k kind) isRequest() bool { return k < kindFetch }

// segment is a run of the elements of one part.
type segment struct{ from, n int }

const (
	// inlineBytes is the most data that comes with its request.
	inlineBytes = 4 << 10
	// maxBytes bounds a size that a peer states.
	maxBytes = 1 << 40
)

func (m *message) appendTo(b []byte) []byte {
	bit := map[bool]int{true: 1}
	for _, n := range [...]int{
		int(m.kind), m.id, m.priority, m.size, bit[m.carries], m.clock, int(m.dtype),
		m.compression.bits, int(math.Float32bits(m.compression.threshold)), bit[m.sparse], len(m.shape),
	} {
		b = wire.AppendInt(b, n)
	}
	for _, d := range m.shape {
		b = wire.AppendInt(b, d)
	}
	b = wire.AppendInt(b, len(m.segments))
	for _, s := range m.segments {
		b = wire.AppendInt(wire.AppendInt(b, s.from), s.n)
	}
	return wire.AppendBytes(b, m.key)
}

func parseMessage(b []byte) (*message, error) {
	r, m := wire.NewReader(b), new(message)
	m.kind, m.id, m.priority = kind(r.Int(0, int(kindBye))), r.Int(0, math.MaxInt), r.Int(math.MinInt, math.MaxInt)
	m.size, m.carries, m.clock = r.Int(0, maxBytes), r.Int(0, 1) == 1, r.Int(0, math.MaxInt)
	m.dtype, m.compression.bits = r.OptionalDType(), r.Int(0, 2)
	m.compression.threshold, m.sparse = math.Float32frombits(uint32(r.Int(0, math.MaxUint32))), r.Int(0, 1) == 1
	elements := 1
	for range r.Count() {
		d := r.Int(0, maxBytes/max(elements, 1))
		m.shape, elements = append(m.shape, d), elements*d
	}
	for range r.Count() {
		m.segments = append(m.segments, segment{r.Int(0, maxBytes), r.Int(0, maxBytes)})
	}
	if m.key = r.Text(); m.kind.isRequest() && m.carries && m.size > inlineBytes {
		r.Fail()
	}
	return m, r.Close()
}
