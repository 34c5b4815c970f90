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
	dtype  tensor.DType
	scalar bool
	data   []byte
}

func appendState(b []byte, p statePiece) []byte {
	return wire.AppendBytes(wire.AppendInt(wire.AppendInt(b, int(p.dtype)), map[bool]int{true: 1}[p.scalar]), p.data)
}

func parseState(b []byte) (pieces []statePiece, err error) {
	r := wire.NewReader(b)
	for r.More() {
		pieces = append(pieces, statePiece{r.DType(), r.Int(0, 1) == 1, r.Bytes()})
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
		shape, from := s.entry.shape, sh.from*p.dtype.Size()
		if p.scalar {
			shape, from = nil, 0
		}
		if i == len(s.tensors) {
			s.tensors = append(s.tensors, tensor.Zeros(p.dtype, shape...))
			s.keep(StateName(s.entry.key, i), s.tensors[i])
		} else if p.scalar && !bytes.Equal(p.data, s.tensors[i].Buffer().Bytes()) {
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
	if x.kind == kindGetState {
		var encoded []byte
		for _, t := range tensors {
			encoded = appendState(encoded, statePiece{t.DType(), len(t.Shape()) == 0, t.Buffer().Bytes()})
		}
		x.reply(encoded, nil)
		return nil
	}

	pieces, err := parseState(body)
	if o, ok := s.cfg.Updater.(stepper.Holder); ok && stepper.Of(o).KeepsRemainder(p.dtype) && len(pieces) == len(tensors)-1 {
		// The state was saved without master weights, so their rounding has dropped nothing yet.
		pieces = append(pieces, statePiece{dtype: tensor.F32, data: make([]byte, p.n*tensor.F32.Size())})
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
