package rankreport

import (
	"encoding/binary"
	"time"
)

// Event is what has happened to a rank. The numbers are stored, and programs outlive launchers, so they must not change.
type Event uint8

// The events. A report stands until the rank carries on, or until a later event says more, as [Report.after] decides.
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
	// FailedAfterHearing says that the rank has failed with an error that names no other rank. What it had heard may have
	// been harmless, such as that another had finished, or it may have passed that on in its own words.
	FailedAfterHearing
)

// Report is the contents of a rank's slot.
type Report struct {
	Event Event
	// Since is the time of the rank's first event since it was last at work.
	Since time.Time
}

const (
	variable = "VARFLOW_REPORT"
	// A slot has the time in its first eight bytes, and then a byte each for the event, the standing, and whether the process
	// has taken part in an elastic job. The rest is spare.
	slotBytes      = 16
	eventOffset    = 8
	standingOffset = 9
	tookPartOffset = 10
)

// isFinal tells whether the report is of a failure that no later work undoes.
func (r Report) isFinal() bool { return r.Event == Failed || r.Event == FailedAfterHearing }

// after returns the report once a further event has happened.
func (r Report) after(event Event, now time.Time) Report {
	switch {
	case r.Event == Nothing:
		return Report{event, now}
	case r.Event == Left || (r.Event == Erred && event == Failed):
		return Report{event, r.Since}
	case r.Event == Heard && event == Failed:
		return Report{FailedAfterHearing, now}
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
	if event == Nothing || event > FailedAfterHearing {
		return Report{}
	}
	return Report{event, time.Unix(0, int64(binary.LittleEndian.Uint64(slot[:])))}
}
