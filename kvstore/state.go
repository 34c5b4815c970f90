package kvstore

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/stepper"
	"github.com/varflow/varflow/internal/wire"
	"github.com/varflow/varflow/tensor"
)

// stateful is an updater whose state can be saved, as the optimizers' can. Each tensor of a key's state is a scalar, or
// has one element for each weight.
type stateful interface {
	State(key string, weights *tensor.Tensor) ([]*tensor.Tensor, error)
}

// statePiece is one tensor of the state of one share.
type statePiece struct {
	dtype tensor.DType
	kind  pieceKind
	data  []byte
}

type pieceKind int

const (
	pieceOfWeights pieceKind = iota // it has one element for each weight
	pieceScalar
	pieceRemainder // what MasterWeights keeps, which also has one element for each weight
)

// pieceOf returns all of t as a piece.
func pieceOf(t *tensor.Tensor, isRemainder bool) statePiece {
	p := statePiece{t.DType(), pieceOfWeights, t.Buffer().Bytes()}
	if isRemainder {
		p.kind = pieceRemainder
	} else if len(t.Shape()) == 0 {
		p.kind = pieceScalar
	}
	return p
}

func appendState(b []byte, p statePiece) []byte {
	return wire.AppendBytes(wire.AppendInt(wire.AppendInt(b, int(p.dtype)), int(p.kind)), p.data)
}

func parseState(b []byte) (pieces []statePiece, err error) {
	r := wire.NewReader(b)
	for r.More() {
		pieces = append(pieces, statePiece{r.DType(), pieceKind(r.Int(0, int(pieceRemainder))), r.Bytes()})
	}
	return pieces, r.Close()
}

// savedState joins the shares of one key's state, for a snapshot.
type savedState struct {
	entry *entry
	keep  func(name string, t *tensor.Tensor)

	mu      sync.Mutex
	tensors []*tensor.Tensor
	err     error
}

func (s *savedState) add(sh share, encoded []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pieces, err := parseState(encoded)
	s.err = cmp.Or(s.err, err)
	for i, p := range pieces {
		name, shape, from := StateName(s.entry.key, i), s.entry.shape, sh.from*p.dtype.Size()
		switch p.kind {
		case pieceScalar:
			shape, from = nil, 0
		case pieceRemainder:
			name = stepper.RemainderName(s.entry.key)
		}
		if i == len(s.tensors) {
			s.tensors = append(s.tensors, tensor.Zeros(p.dtype, shape...))
			s.keep(name, s.tensors[i])
		} else if p.kind == pieceScalar && !bytes.Equal(p.data, s.tensors[i].Buffer().Bytes()) {
			s.err = fmt.Errorf("key %q is split over the servers, whose updaters differ in scalar %d of its state: a snapshot can hold only one", s.entry.key, i)
		}
		copy(s.tensors[i].Buffer().Bytes()[from:], p.data)
	}
}

// state gets or sets the updater's state for a part.
func (s *server) state(p *part, x *exchange) (err error) {
	body, err := x.body(nil)
	p.mu.Lock()
	defer p.mu.Unlock()
	var tensors []*tensor.Tensor
	if err = cmp.Or(err, p.failed); err != nil {
		return err
	}
	if u, ok := s.cfg.Updater.(stateful); ok && p.dtype.IsFloat() {
		if tensors, err = u.State(p.key, p.stored); err != nil {
			return err
		}
	}
	optimizer, isOurs := s.cfg.Updater.(stepper.Holder)
	keepsRemainder := isOurs && stepper.Of(optimizer).KeepsRemainder(p.dtype)
	if x.kind == kindGetState {
		var encoded []byte
		for i, t := range tensors {
			encoded = appendState(encoded, pieceOf(t, keepsRemainder && i == len(tensors)-1))
		}
		x.reply(encoded, nil)
		return nil
	}

	pieces, err := parseState(body)
	hasRemainder := len(pieces) > 0 && pieces[len(pieces)-1].kind == pieceRemainder // it always comes last
	switch {
	case keepsRemainder && !hasRemainder: // the rounding of weights that had no masters has dropped nothing yet
		pieces = append(pieces, pieceOf(tensor.New[float32](p.n), true))
	case isOurs && !keepsRemainder && hasRemainder:
		pieces = pieces[:len(pieces)-1]
	}
	if err != nil || !slices.EqualFunc(pieces, tensors, func(p statePiece, t *tensor.Tensor) bool {
		return p.dtype == t.DType() && len(p.data) == len(t.Buffer().Bytes())
	}) {
		return fmt.Errorf("%w: key %q: the saved state does not fit this updater's, which is %v", collective.ErrMismatch, p.key, tensors)
	}
	for i, t := range tensors {
		copy(t.Buffer().Bytes(), pieces[i].data)
	}
	return nil
}
