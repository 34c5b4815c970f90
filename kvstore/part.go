package kvstore

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/internal/wire"
	"github.com/varflow/varflow/tensor"
)

// part is the share of one key that a server holds.
type part struct {
	key   string
	dtype tensor.DType
	shape []int
	n     int

	mu     sync.RWMutex
	stored *tensor.Tensor
	failed error // of the updater, until the next Init

	// Under the server's mu.
	open   *round
	ended  error // why no further round can be complete
	clocks []int
	ticked chan struct{} // made by a pull that waits, closed when clocks changes
}

// round is the pushes of one round of a part. The workers have agreed on it before they send them, so it is short-lived,
// and none of them pushes again before it has ended.
type round struct {
	pushes []*exchange
	ended  chan struct{}
	err    error
}

func (s *server) init(x *exchange) error {
	if x.dtype == 0 {
		return wire.ErrMalformed
	}
	stored := tensor.Zeros(x.dtype, x.shape...)
	if err := x.fill(stored.Buffer().Bytes()); err != nil {
		return err
	}
	s.mu.Lock()
	_, again := s.parts[x.key]
	s.parts[x.key] = &part{key: x.key, dtype: x.dtype, shape: x.shape, n: stored.Len(), stored: stored, clocks: make([]int, s.workers)}
	s.mu.Unlock()
	if r, ok := s.cfg.Updater.(resetter); ok && again {
		r.Reset(x.key)
	}
	return nil
}

// exactly returns the request's data, which must be as long as into, and may be there.
func (x *exchange) exactly(into []byte) ([]byte, error) {
	data, err := x.body(into)
	if err == nil && len(data) != len(into) {
		err = fmt.Errorf("%w: key %q: rank %d sent %d bytes, not %d", collective.ErrMismatch, x.key, x.rank, len(data), len(into))
	}
	return data, err
}

func (x *exchange) fill(into []byte) error {
	data, err := x.exactly(into)
	if err == nil && !kernel.Same(into, data) {
		copy(into, data)
	}
	return err
}

// joinRound returns the outcome of the round. The last push to come applies it.
func (s *server) joinRound(p *part, x *exchange) error {
	s.mu.Lock()
	if p.open == nil {
		p.open = &round{pushes: make([]*exchange, s.workers), ended: make(chan struct{})}
	}
	r := p.open
	r.pushes[x.rank] = x
	complete := !slices.Contains(r.pushes, nil)
	if complete {
		p.open = nil
	}
	s.mu.Unlock()
	if complete {
		defer close(r.ended)
		r.err = s.apply(p, r.pushes)
		return r.err
	}

	// abandon ends the round for the given reason, if there is one and the round is still open. It needs mu.
	abandon := func(reason error) bool {
		if p.open == r && reason != nil {
			p.failRound(reason)
		}
		return p.open != r
	}
	err := s.await(s.ctx, func() (<-chan struct{}, bool) { return r.ended, abandon(cmp.Or(p.ended, cmp.Or(s.gone...))) })
	s.mu.Lock()
	abandon(err)
	s.mu.Unlock()
	<-r.ended
	return r.err
}

// failRound ends the open round, unapplied. It needs the server's mu.
func (p *part) failRound(reason error) {
	p.open.err = reason
	close(p.open.ended)
	p.open = nil
}

// endRounds fails the part's open round and its later ones, for a worker that can agree on no more.
func (s *server) endRounds(p *part, x *exchange) error {
	cause, err := x.body(nil)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.ended = cmp.Or(p.ended, backend.DecodeError(cause)); p.open != nil {
		p.failRound(p.ended)
	}
	return nil
}

// tick counts a push for the bound on staleness.
func (s *server) tick(p *part, x *exchange) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.clocks[x.rank] = max(p.clocks[x.rank], x.clock); p.ticked != nil {
		close(p.ticked)
		p.ticked = nil
	}
}

func (s *server) pull(p *part, x *exchange) error {
	err := s.await(s.ctx, func() (<-chan struct{}, bool) {
		for worker, clock := range p.clocks {
			if bound := s.cfg.MaxStaleness; bound > 0 && worker != x.rank && s.gone[worker] == nil && clock < x.clock-bound {
				if p.ticked == nil {
					p.ticked = make(chan struct{})
				}
				return p.ticked, false
			}
		}
		return nil, true
	})
	p.mu.RLock()
	defer p.mu.RUnlock()
	if err = cmp.Or(err, p.failed, p.checkSegments(x)); err != nil {
		return err
	}
	data := p.stored.Buffer().Bytes()
	if x.sparse {
		data = appendSegments(nil, p.stored.Buffer(), x.segments)
	}
	x.reply(data, nil)
	return nil
}

func (p *part) checkSegments(x *exchange) error {
	if slices.ContainsFunc(x.segments, func(s segment) bool { return s.from+s.n > p.n }) {
		return fmt.Errorf("key %q: rows out of range: %w", p.key, wire.ErrMalformed)
	}
	return nil
}

func appendSegments(b []byte, from tensor.Buffer, segments []segment) []byte {
	for _, s := range segments {
		b = append(b, from.Slice(s.from, s.from+s.n).Bytes()...)
	}
	return b
}
