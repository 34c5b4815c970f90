package rankreport

import (
	"encoding/binary"
	"time"
)

// Event is what has happened to a rank. The numbers are stored, and programs outlive launchers, so they must not change.
type Event uint8

// The events. Left may turn into any other, and Erred into Failed. Failed is final, and the others stand until the rank
// carries on.
const (
	// Nothing says that the rank is at work, or has died without a word.
	Nothing Event = iota
	// Left says that the rank has left a group or a session, which it may have done because it was finished.
	Left
	// Failed says that the rank has aborted its job, or closed it with an error.
	Failed
	// Heard says that the rank has learnt that another has failed or left.
	Heard
	// Erred says that a call has failed on all ranks because of this one. The program may tolerate that.
	Erred
)

// Report is the contents of a rank's slot.
type Report struct {
	Event Event
	// Since is the time of the rank's first event since it was last at work.
	Since time.Time
}

const (
	variable = "VARFLOW_REPORT"
	// A slot has the time in its first eight bytes, and then the event. The rest is spare.
	slotBytes   = 16
	eventOffset = 8
)

// after returns the report once a further event has happened.
func (r Report) after(event Event, now time.Time) Report {
	switch {
	case r.Event == Nothing:
		return Report{event, now}
	case r.Event == Left || (r.Event == Erred && event == Failed):
		return Report{event, r.Since}
	}
	return r
}

func (r Report) encode() (slot [slotBytes]byte) {
	binary.LittleEndian.PutUint64(slot[:], uint64(r.Since.UnixNano()))
	slot[eventOffset] = byte(r.Event)
	return slot
}

func decode(slot [slotBytes]byte) Report {
	event := Event(slot[eventOffset])
	if event == Nothing || event > Erred {
		return Report{}
	}
	return Report{event, time.Unix(0, int64(binary.LittleEndian.Uint64(slot[:])))}
}
