package agree

import (
	"errors"
	"fmt"

	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/sched/stallhook"
)

// flightState is a negotiator's part in its rank's flight recorder. Each team has a log, under the negotiator's lock.
//
// A program may exit as soon as it sees an error, so the record of a failure must be written first. Many failures are found
// under the lock, where nothing may wait for a disk. Their calls are held until a goroutine has written the record.
type flightState struct {
	place         *flight.Place
	relay         flight.Relay
	stopListening func() // to the engine; or nil

	held      []heldFailure
	isWriting bool // that goroutine runs
}

type heldFailure struct {
	err     error
	release func() // called under the lock
}

// A log has the calls of several steps of a large model. A rank may have a pair with every other, so those are short.
const keptCalls, keptCallsOfPair = 1024, 32

func (n *Negotiator[T]) newLog(place *flight.Place, kind flight.Kind, length int) *flight.Log {
	return place.NewLog(flight.LogConfig{Kind: kind, Length: length, Lock: &n.mu, Describe: n.describeEntry})
}

func (n *Negotiator[T]) describeEntry(e *flight.Entry, _ uint64) {
	if n.cfg.Describe != nil && e.Shape != "" && e.Name != JoinName {
		e.Shape = n.cfg.Describe(Signature(e.Shape))
	}
	e.Name = ShownName(e.Name)
}

// closeLogs is for a rank that has left, and so makes no more pairs.
func (n *Negotiator[T]) closeLogs() {
	if n.flight.stopListening != nil {
		n.flight.stopListening()
	}
	for t := range n.teams {
		if t.pair != nil {
			t.log.Close()
		}
	}
	n.all.log.Close() // last, since the recorder keeps only the last few
}

func logOfferLocked(log *flight.Log, entry *flight.Call, o *Offer) {
	log.OfferLocked(entry)
	entry.Shape, entry.Fault = string(o.Signature), o.Fault != nil
	entry.Step, entry.HasStep = o.Step.Number, o.Step.Given
}

// logDecisionLocked gives a use its serial, which is the same on all ranks of the team.
func (n *Negotiator[T]) logDecisionLocked(t *team[T], d *Decision[T], verdict error) {
	if t.log == nil {
		return
	}
	serial := t.log.NextSerialLocked()
	var entry *flight.Call
	switch {
	case d.Name == JoinName && t.pair != nil:
		return // The log of all ranks has it.
	case d.Name == JoinName && t.joining:
		entry = &n.join.entry
	case d.Call != nil && d.Call.entry.IsPending():
		entry = &d.Call.entry
	default:
		t.log.NoteAbsenceLocked(d.Name, serial, verdict)
	}
	if entry != nil {
		entry.Serial, entry.Phase = serial, flight.PhaseTransferring
		if d.Call != nil && d.Call.putIn {
			entry.Phase = flight.PhaseMissed
		}
	}
	if verdict != nil {
		n.afterRecordLocked(verdict, func() {}) // A rank that has no call to fail is the one of most interest.
	}
}

// afterRecordLocked calls release once a failure has its record, which is at once if none is to be written.
func (n *Negotiator[T]) afterRecordLocked(err error, release func()) {
	f := &n.flight
	if !f.place.Writes() || n.state == closed {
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
		stall := n.writeOneForEachCause(held)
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

// writeOneForEachCause returns the text of a stall, if one is among the failures.
func (n *Negotiator[T]) writeOneForEachCause(held []heldFailure) (stall string) {
	written := map[flight.Cause]bool{}
	for _, h := range held {
		cause := flight.CauseOf(h.err)
		if written[cause] {
			continue
		}
		written[cause] = true
		n.flight.place.WriteFailure(h.err)
		if cause == flight.Stall {
			stall = fmt.Sprint(h.err)
		}
	}
	return stall
}

// recordLoss writes the record of a team that is about to fail, while its calls are still pending. A rank that has left in
// good order gets none, unless some call then fails for lack of it.
func (n *Negotiator[T]) recordLoss(t *team[T], err error) {
	if !n.flight.place.Writes() || errors.Is(err, n.cfg.Left) || errors.Is(err, flight.ErrGroupClosed) {
		return
	}
	n.mu.Lock()
	isNews := t.failure == nil
	n.mu.Unlock()
	if isNews {
		n.flight.place.WriteFailure(err)
	}
}

func (n *Negotiator[T]) recordWarningLocked(message, missing string, names []string) {
	if !n.flight.place.Writes() {
		return
	}
	reason := fmt.Sprintf("%s: %q", message, shownNames(names)[0])
	if missing != "" {
		reason += " waits for " + missing
	}
	n.spreadStallLocked(stallNews{reason}, 0)
}

func (n *Negotiator[T]) listenToEngine() {
	if n.cfg.Engine == nil || !n.flight.place.Writes() {
		return
	}
	n.flight.stopListening = stallhook.Listen(n.cfg.Engine, func(reason string) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.spreadStallLocked(stallNews{fmt.Sprintf("%s, on rank %d", reason, n.Rank())}, 0)
	})
}

// spreadStallLocked has this rank write a record, and passes the news on to the neighbours that have not brought it.
func (n *Negotiator[T]) spreadStallLocked(news stallNews, from set) {
	if !n.flight.relay.Admit(n.cfg.Warning) {
		return
	}
	n.flight.place.WriteWarning(news.reason)
	if n.cfg.Stalled != nil {
		n.cfg.Stalled(news.reason)
	}
	if t := n.all; t.failure == nil {
		neighbours := t.allSources() // A child has the same index among both, and the parent has that of this rank.
		if t.isRoot() {
			neighbours &^= setOf(parent)
		}
		t.post([]envelope{{message: message{signal: news}, to: neighbours &^ from}})
	}
}
