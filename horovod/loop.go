package horovod

import (
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/horovod/internal/match"
)

func (s *Session) now() time.Duration { return time.Since(s.epoch) }

// flush acts on what the machine asks for, until it asks for nothing. It needs mu.
func (s *Session) flush() {
	for m := s.machine; s.failure == nil; {
		if excused := m.Excused; len(excused) > 0 {
			m.Excused = nil
			for _, name := range excused {
				s.book.excuse(name)
			}
			for _, name := range excused {
				s.offer(name)
			}
			continue
		}
		if j := s.joining; j != nil && !j.offered && s.book.unoffered == 0 {
			s.offerJoin(j)
			continue
		}
		if s.closing && !s.leaving && s.book.unoffered == 0 {
			s.leaving = true
			m.Close(s.now())
			continue
		}
		if len(s.batches) == 0 {
			m.Release(s.cfg.FusionThreshold)
		}
		s.post(m.Send)
		for _, batch := range m.Batches {
			s.accept(batch)
		}
		s.logStalls(m.Stalls)
		again := len(m.Batches) > 0 && len(s.batches) == 0 // they all failed, so the executor will not ask for more
		if m.Clear(); !again {
			break
		}
	}

	switch period := s.cfg.stallPeriod(); {
	case s.failure != nil:
	case s.leaving && s.book.undecided == 0 && len(s.batches) == 0:
		s.fail(backend.Lost(s.Rank(), errLeft))
	case !s.ticking && period > 0 && !s.machine.Idle():
		s.ticking, s.timer = true, time.AfterFunc(period, s.tick)
	}
}

// offer gives the machine the calls of one name that have had their turn, in order.
func (s *Session) offer(name string) {
	for c := s.book.nextOffer(name); c != nil; c = s.book.nextOffer(name) {
		part := match.Part{Name: name, Last: s.Rank()}
		if claim := (match.Claim{Rank: s.Rank(), Text: c.claim}); c.fault != nil {
			part.Fault = claim
		} else {
			part.Call, part.Priority, part.Bytes, part.Rooted = claim, c.priority, c.bytes(), c.kind.rooted() && c.root == s.Rank()
		}
		s.machine.Offer(s.now(), &part)
	}
}

// accept settles the uses of a batch that have failed, and queues the others for the executor.
func (s *Session) accept(batch []match.Decision) {
	tasks := make([]task, 0, len(batch))
	for i := 0; i < len(batch) && s.failure == nil; i++ {
		d := &batch[i]
		c, err := s.claim(d)
		if err == nil {
			tasks = append(tasks, task{call: c, name: d.Name, active: s.Size() - d.Idle, partial: d.Idle > 0})
			s.timeline.waited(c, d)
		} else if c.finish(err); d.Name == match.JoinName {
			s.fail(err)
		}
		if d.Name == match.JoinName && err == nil {
			s.acceptJoinLocked(d.Last)
		}
	}
	if len(tasks) > 0 {
		s.batches = append(s.batches, tasks)
		s.changed.Broadcast()
	}
}

// claim returns this rank's call for a decision, and the error with which it fails on every rank. A rank that has
// joined gets a call with no tensors.
func (s *Session) claim(d *match.Decision) (c *call, err error) {
	if d.Mine {
		c = s.book.settle(d.Name)
	} else {
		c = new(call)
	}
	if err = s.verdict(d, c); err == nil && !d.Mine {
		c.request = new(request)
		c.signature, err = parseSignature(d.Call.Text)
	}
	if err == nil && d.Idle > 0 {
		err = c.checkJoined(d.Rooted)
	}
	return c, err
}

// fail ends the session, with the first cause given. It needs mu.
func (s *Session) fail(cause error) {
	if s.failure != nil {
		return
	}
	s.failure = cause
	if j := s.joining; j != nil && !j.offered {
		j.ended.Done(cause)
	}
	for _, c := range s.book.settleAll() {
		c.finish(cause)
	}
	if s.timer != nil {
		s.timer.Stop()
	}
	for _, l := range s.links {
		l.signal()
	}
	s.changed.Broadcast()
}

// abort ends the session on all ranks at once, for a fault that leaves no orderly way.
func (s *Session) abort(cause error) {
	s.control.Abort(cause)
	s.data.Abort(cause)
}

func (s *Session) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ticking = false; s.failure != nil {
		return
	}
	if err := s.machine.Tick(s.now()); err != nil {
		err = fmt.Errorf("%w: %w", ErrStalled, err)
		s.fail(err)
		s.abort(err)
	}
	s.flush()
}

// namesInWarning bounds the length of a warning.
const namesInWarning = 20

func (s *Session) logStalls(stalls []match.Stall) {
	if len(stalls) == 0 {
		return
	}
	names := map[string][]string{}
	for _, stall := range stalls {
		names[stall.Missing] = append(names[stall.Missing], shownName(stall.Name))
	}
	for missing, names := range names {
		s.cfg.Logger.Warn("stall: a collective lacks ranks", zap.Int("rank", s.Rank()), zap.String("missing", missing),
			zap.Strings("names", names[:min(len(names), namesInWarning)]), zap.Int("count", len(names)),
			zap.Duration("for", s.cfg.StallWarning))
	}
}
