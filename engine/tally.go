package engine

import (
	"sync/atomic"

	"github.com/varflow/varflow/internal/base/cpu"
)

// tally counts the ops that ended at one worker slot, so that no counter is shared by all workers.
type tally struct {
	_     cpu.Pad
	index int // among the engine's
	ended [outcomes]atomic.Uint64
	// inStreaks counts further ops that have succeeded. Only the slot's owner writes it, and with no fence.
	inStreaks uint64
	alarm     atomic.Uint64 // the total at which a pusher that waits for room wants to be woken
	_         cpu.Pad
}

func (t *tally) countInStreak() { cpu.StoreRelease(&t.inStreaks, t.inStreaks+1) }

func (t *tally) count(o Outcome) uint64 {
	if o == Succeeded {
		return t.ended[o].Load() + atomic.LoadUint64(&t.inStreaks)
	}
	return t.ended[o].Load()
}

func (t *tally) total() uint64 {
	n := atomic.LoadUint64(&t.inStreaks)
	for o := range t.ended {
		n += t.ended[o].Load()
	}
	return n
}

func (t *tally) alarmDue() bool { return t.total() >= t.alarm.Load() }

// tallies is all of an engine's. New makes the list, which then stays as it is.
type tallies []*tally

func (ts *tallies) add() *tally {
	t := &tally{index: len(*ts)}
	*ts = append(*ts, t)
	return t
}

// ended returns a count of ended ops that was true at some moment of the call, or less.
func (ts tallies) ended() (n uint64) {
	for _, t := range ts {
		n += t.total()
	}
	return n
}

// setAlarms makes sure that an alarm is due by the time that goal ops have ended. Each tally gets an equal share of those
// that are missing, and one of them has to reach its share. So a pusher that waits for a large replay is woken a few times,
// and not by every op.
func (ts tallies) setAlarms(goal uint64) {
	var ended uint64
	for _, t := range ts {
		total := t.total()
		t.alarm.Store(total)
		ended += total
	}
	if ended >= goal {
		return
	}
	share := (goal - ended + uint64(len(ts)) - 1) / uint64(len(ts))
	for _, t := range ts {
		t.alarm.Add(share)
	}
}

func (ts tallies) anyAlarmDue() bool {
	for _, t := range ts {
		if t.alarmDue() {
			return true
		}
	}
	return false
}
