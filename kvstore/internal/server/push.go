package server

import (
	"fmt"
	"sync"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/kvstore/internal/rounds"
	"github.com/varflow/varflow/kvstore/internal/scratch"
	"github.com/varflow/varflow/kvstore/internal/summation"
	"github.com/varflow/varflow/tensor"
)

// CheckSummable refuses a push to a key whose elements cannot be added. A key with no dtype has failed already.
func CheckSummable(key string, dtype tensor.DType) error {
	if dtype == 0 || dtype.HasArithmetic() {
		return nil
	}
	return fmt.Errorf("%w: a push is a sum, and key %q holds %v, which has no arithmetic", collective.ErrMismatch, key, dtype)
}

// pushWork adds the pushes of a round, and gives the sum to the updater.
type pushWork struct {
	target
	sum   *sum      // nil once it is released
	began time.Time // if the profiler runs
}

// sum is a summation and the memory of its list of pushes.
type sum struct {
	summation.Summation
	pushes []summation.Push
}

// spareSums saves a small round most of what it would allocate.
var spareSums = sync.Pool{New: func() any { return new(sum) }}

func (t target) planPush(round *task) (work, rounds.Cost, error) {
	if err := CheckSummable(t.key, t.layout.DType); err != nil {
		return nil, rounds.Cost{}, err
	}
	s := spareSums.Get().(*sum)
	for _, r := range round.Requests {
		s.pushes = append(s.pushes, summation.Push{Encoding: r.Value.Ask.(*protocol.Push).Encoding, Size: r.Value.Size, Body: r.Value.Body})
	}
	if err := s.Start(t.layout.DType, t.share, s.pushes, t.takesRows, &t.server.scratch); err != nil {
		return nil, rounds.Cost{}, fmt.Errorf("key %q: %w", t.key, err)
	}
	return &pushWork{target: t, sum: s}, costOf(s.Room(), s.NeedsFetches()), nil
}

// costOf leaves out a little memory that a task takes only while it runs, since the runners are few.
func costOf(room int, gathers bool) rounds.Cost {
	if room <= 4*scratch.SmallBytes && !gathers {
		room = 0
	}
	return rounds.Cost{Room: room, Gathers: gathers}
}

func (w *pushWork) gather() ([]fetch, error) {
	if w.began.IsZero() {
		w.began = w.server.profile.now()
	}
	return w.sum.Advance()
}

func (w *pushWork) apply() error {
	if w.failure != nil {
		return w.failure
	}
	if _, err := w.gather(); err != nil { // Pushes that were all at hand are added only now.
		return err
	}
	added := w.server.profile.now()
	w.update(&w.sum.Summation)
	w.server.profile.noteUpdate(w.key, w.began, added)
	return w.failure
}

func (w *pushWork) answer() ([]byte, error) { return w.stored.Buffer().Bytes(), w.failure }

func (w *pushWork) release() {
	s := w.sum
	if s == nil {
		return
	}
	w.sum = nil
	s.Release()
	clear(s.pushes)
	*s = sum{pushes: s.pushes[:0]}
	spareSums.Put(s)
}
