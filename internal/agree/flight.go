package agree

import "github.com/varflow/varflow/internal/comm/flight"

// flightState is a negotiator's part in its rank's flight recorder. Each team has a log, under the negotiator's lock.
type flightState struct {
	recorder      *flight.GroupRecorder
	relay         flight.Relay
	stopListening func() // to the engine; or nil

	held      []heldFailure
	isWriting bool // recordHeldFailures runs
}

// A log has the calls of several steps of a large model. A rank may have a pair with every other, so those are short.
const keptCalls, keptCallsOfPair = 1024, 32

func (n *Negotiator[T]) newLog(recorder *flight.GroupRecorder, kind flight.Kind, length int) *flight.Log {
	return recorder.NewLog(flight.LogConfig{Kind: kind, Length: length, Lock: &n.mu, Describe: n.describeEntry})
}

func (n *Negotiator[T]) describeEntry(e *flight.Entry, _ uint64) {
	if n.cfg.Describe != nil && e.Shape != "" && e.Name != JoinName {
		e.Shape = n.cfg.Describe(Signature(e.Shape))
	}
	e.Name = plainName(e.Name)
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
		entry.Serial, entry.State = serial, flight.CodeTransferring
		if d.Call != nil && d.Call.putIn {
			entry.State = flight.CodeMissed
		}
	}
	if verdict != nil {
		n.afterRecordLocked(verdict, func() {}) // A rank that has no call to fail is the one of most interest.
	}
}
