package oplog

import (
	"sync"

	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/sched/dep"
)

// Appender is one writer's end of a log. Goroutines that share one hold its mutex while they call it.
type Appender struct {
	sync.Mutex
	log   *Log
	chunk *chunk // changes only under the log's lock
	open  *entry // a turn in that chunk that has not stopped, or nil
	_     cpu.Pad
}

// Prepare makes an entry for the turn of the op numbered seq. The caller fills it in, and then calls Begin.
// To pass a Turn instead would copy it twice, which shows in the cost of an op.
func (a *Appender) Prepare(seq uint64, accesses []dep.Access) *Turn {
	if !a.chunk.hasRoom(len(accesses)) {
		accesses = a.makeRoom(seq, accesses)
	}
	e := a.chunk.next(seq, accesses)
	a.open = e
	a.chunk.prefetch()
	return &e.Turn
}

// Begin notes that the turn which has been prepared has come.
func (a *Appender) Begin(now uint64) {
	a.open.started = now
	a.chunk.publish()
}

// makeRoom returns the accesses that are left for the op's own entry, which now fits.
func (a *Appender) makeRoom(seq uint64, accesses []dep.Access) []dep.Access {
	most := len(a.chunk.uses)
	for len(accesses) > most {
		a.add(kindMoreUses, seq, "", accesses[:most])
		accesses = accesses[most:]
	}
	a.needRoom(len(accesses))
	return accesses
}

func (a *Appender) needRoom(uses int) {
	if !a.chunk.hasRoom(uses) {
		a.log.trade(a)
	}
}

// add publishes an entry that is no turn, and has no time yet.
func (a *Appender) add(kind entryKind, seq uint64, name string, accesses []dep.Access) *entry {
	a.needRoom(len(accesses))
	a.open = nil // The new entry may take the last room for a failure.
	c := a.chunk
	e := c.next(seq, accesses)
	e.kind, e.Name = kind, name
	c.notTurns++
	c.publish()
	return e
}

// Succeed is End for an op that has succeeded, if the appender's last call was its Begin. It can be inlined.
func (a *Appender) Succeed(now uint64) { cpu.StoreRelease(&a.open.stopped, now) }

// Return notes that an async op has given up its worker.
func (a *Appender) Return(now, seq uint64) {
	e := a.entryToStop(seq, "")
	e.onlyReturned = true
	cpu.StoreRelease(&e.stopped, now)
}

// End notes that an op has ended. Its outcome is 0 and f is nil if it has succeeded.
func (a *Appender) End(now, seq uint64, name string, outcome uint8, f *dep.Failure) {
	e := a.entryToStop(seq, name)
	e.outcome = outcome
	if f != nil {
		e.failure = a.chunk.keep(f)
	}
	cpu.StoreRelease(&e.stopped, now)
}

// isOpen tells whether the appender's last call was the Begin of the op numbered seq.
func (a *Appender) isOpen(seq uint64) bool {
	return a.open != nil && a.open.seq == seq && a.open.stopped == 0
}

// entryToStop returns an entry in the appender's chunk, which has room for a failure. A new one repeats the op's name, since
// it may outlast the entry of the turn.
func (a *Appender) entryToStop(seq uint64, name string) *entry {
	if a.isOpen(seq) {
		return a.open
	}
	return a.add(kindStop, seq, name, nil)
}
