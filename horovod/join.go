package horovod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod/internal/match"
)

var errJoined = errors.New("this rank has joined, and makes no calls until all have")

// joining is a Join that has not been decided.
type joining struct {
	offered bool
	last    int
	ended   callback.Future
}

// Join is for a rank that has run out of data. After the calls that it has made, it stands in for all further uses by
// the other ranks, until they have all joined. It returns the rank that joined last, whose weights are the newest.
//
// A rank that stands in supplies the identity of a reduction and no rows, and an average is over the ranks that are
// still active. A broadcast from it fails, as do Gather and Scatter.
//
// A join never times out. If ctx ends first, the rank stays joined, and Join may be called again to go on waiting.
func (s *Session) Join(ctx context.Context) (last int, err error) {
	s.mu.Lock()
	if err = s.failure; s.closing {
		err = ErrClosed
	}
	j := cmp.Or(s.joining, new(joining))
	if err == nil {
		s.joining = j
		s.flush()
	}
	s.mu.Unlock()
	if err == nil {
		err = j.ended.Wait(ctx)
	}
	if err != nil {
		return 0, fmt.Errorf("horovod: Join: %w", err)
	}
	return j.last, nil
}

// offerJoin needs mu, and all other calls to have been offered.
func (s *Session) offerJoin(j *joining) {
	j.offered = true
	c := s.book.open(match.JoinName)
	c.request = newRequest(newSignature(kindJoin), []Option{Priority(math.MinInt)})
	c.ready, c.done, c.claim = true, j.ended.Done, c.encode()
	s.offer(match.JoinName)
}

// checkJoined says why a call cannot do without the ranks that have joined, or returns nil.
func (s *signature) checkJoined(rootActive bool) error {
	switch {
	case s.kind.rooted() && !rootActive:
		return &collective.RankError{Rank: s.root, Err: fmt.Errorf("%w: the root has joined", collective.ErrMismatch)}
	case s.kind == kindGather || s.kind == kindScatter:
		return fmt.Errorf("%w: a rank that holds rows of the table has joined", collective.ErrMismatch)
	}
	return nil
}
