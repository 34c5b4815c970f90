package agree

import (
	"errors"
	"fmt"

	"github.com/varflow/varflow/internal/comm/flight"
)

// A program may exit as soon as it sees an error, so the record of a failure must be written first. Many failures are found
// under the lock, where nothing may wait for a disk. Their calls are held until a goroutine has written the record.

type heldFailure struct {
	err     error
	release func() // called under the lock
}

// afterRecordLocked calls release once a failure has its record, which is at once if none is to be written.
func (n *Negotiator[T]) afterRecordLocked(err error, release func()) {
	f := &n.flight
	if !f.recorder.Writes() || n.state == closed {
		release()
		return
	}
	f.held = append(f.held, heldFailure{err, release})
	if !f.isWriting {
		f.isWriting = true
		n.goroutines.Go(n.recordHeldFailures)
	}
}

func (n *Negotiator[T]) recordHeldFailures() {
	f := &n.flight
	n.mu.Lock()
	defer n.mu.Unlock()
	for len(f.held) > 0 {
		held := f.held
		f.held = nil
		n.mu.Unlock()
		stall := n.writeFailures(held)
		n.mu.Lock()
		if stall != "" && n.cfg.Stalled != nil {
			n.cfg.Stalled(stall)
		}
		for _, h := range held {
			h.release()
		}
	}
	f.isWriting = false
	n.leaveIfDoneLocked()
}

// writeFailures returns the text of a stall, if one is among the failures.
func (n *Negotiator[T]) writeFailures(held []heldFailure) (stall string) {
	errs := make([]error, len(held))
	for i, h := range held {
		errs[i] = h.err
		if stall == "" && flight.CauseOf(h.err) == flight.Stall {
			stall = fmt.Sprint(h.err)
		}
	}
	n.flight.recorder.WriteFailures(errs)
	return stall
}

// isOrderly tells whether a team's failure is only that a rank has left in good order.
func (n *Negotiator[T]) isOrderly(err error) bool {
	return errors.Is(err, n.cfg.Left) || errors.Is(err, flight.ErrGroupClosed)
}

// recordLoss writes the record of a team that is about to fail, while its calls are still pending. A rank that has left in
// good order gets none, unless some call then fails for lack of it.
func (n *Negotiator[T]) recordLoss(t *team[T], err error) {
	if !n.flight.recorder.Writes() || n.isOrderly(err) {
		return
	}
	n.mu.Lock()
	isNews := t.failure == nil
	n.mu.Unlock()
	if isNews {
		n.flight.recorder.WriteFailure(err)
	}
}
