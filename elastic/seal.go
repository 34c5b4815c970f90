package elastic

import (
	"errors"
	"fmt"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/elastic/internal/protocol"
	"github.com/varflow/varflow/internal/base/sentinel"
)

// seal is why a rank has ended its view. From then on it prepares no step, and ends none without the next view's decision.
type seal struct {
	reason  protocol.Reason
	cause   error
	accused []int
	// knownToAll says that a vote has told every rank, so that the group need not be aborted.
	knownToAll bool
	// waiting says that the rank was waiting for the others.
	waiting bool
}

// seal may be called from any goroutine, and does not block. The first seal stands.
func (v *View) seal(s seal) {
	v.process.mu.Lock()
	v.sealLocked(s)
	v.process.mu.Unlock()
	v.announceSeal()
}

func (v *View) sealLocked(s seal) {
	if v.isSealed.Load() {
		return
	}
	s.waiting = v.waiting.Load() > 0
	v.sealed, v.regrouped = s, s.cause
	if !errors.Is(s.cause, ErrRegrouped) {
		v.regrouped = fmt.Errorf("%w: %w", ErrRegrouped, s.cause)
	}
	v.isSealed.Store(true)
}

// announceSeal ends the calls of the group, and has serve tell the other ranks.
func (v *View) announceSeal() { v.cancel(v.regrouped) }

// sealAsBroken is for an error of the view's group or session.
func (v *View) sealAsBroken(err error) {
	s := seal{reason: protocol.Broken, cause: err}
	switch blame := backend.BlameOf(err); {
	case errors.Is(err, ErrRegrouped) && !blame.Aborted:
		// A rank that has sealed during the meeting looks lost, and is not to blame.
	case blame.LostRank >= 0:
		s.accused = []int{blame.LostRank}
	case errors.Is(err, ErrRegrouped):
		// Another rank has sealed for a reason of its own, and has lost nobody.
	case blame.Rank >= 0:
		s.accused = []int{blame.Rank}
	default:
		s.accused = []int{v.rank} // The error names no rank, so it has presumably begun here.
	}
	v.seal(s)
}

var (
	errAnotherHasSealed = sentinel.New("elastic.errAnotherHasSealed", "another rank has ended it")
	errRanksChange      = sentinel.New("elastic.errRanksChange", "a rank joins or leaves")
)

// isPlannedEnd tells whether an error only comes of a view that has ended in good order, which leaves no flight record. A rank
// that has trouble aborts the group before it reports, so its cause comes before the news that it has sealed.
func (v *View) isPlannedEnd(err error) bool {
	isPlanned := func(err error) bool {
		return errors.Is(err, errRanksChange) || errors.Is(err, ErrFinished) || errors.Is(err, errAnotherHasSealed)
	}
	return isPlanned(err) || (v.isSealed.Load() && isPlanned(v.sealed.cause))
}

// sealTogether is for a reason that all ranks have learnt from one call of the group.
func (v *View) sealTogether(s seal) {
	s.knownToAll = true
	v.process.mu.Lock()
	v.sealLocked(s)
	v.process.mu.Unlock()
	v.announceSealTogether()
}

// announceSealTogether lets no rank close anything until all have sealed, or a slow one would take that for a failure.
func (v *View) announceSealTogether() {
	_ = v.group.Barrier(v.ctx) // If it fails, the others hear of the break as this rank has.
	v.announceSeal()
}

// settle gives the step in doubt, if there is one, its outcome. It seals the view first if need be, and is called once.
func (v *View) settle(decision protocol.Decision) {
	p := v.process
	v.seal(seal{reason: protocol.Broken, cause: errAnotherHasSealed})
	p.mu.Lock()
	outcome, c := p.replica.Adopt(decision), v.inDoubt
	v.inDoubt = nil
	p.mu.Unlock()
	if c != nil {
		c.end(outcome, decision.SkipCause)
	}
	close(v.settled)
}
