package oplog

import (
	"sync"

	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/sched/dep"
)

// Lane is one writer's end of a log. Goroutines that share one hold its mutex while they call it.
type Lane struct {
	sync.Mutex
	log   *Log
	chunk *chunk // changes only under the log's lock
	open  *entry // a turn in that chunk that has not stopped, or nil
	_     cpu.Pad
}

// Prepare makes an entry for the turn of the op numbered seq. The caller fills it in, and then calls Begin.
// To pass a Turn instead would copy it twice, which is a fifth of the cost of an op.
func (l *Lane) Prepare(seq uint64, accesses []dep.Access) *Turn {
	if !l.chunk.hasRoom(len(accesses)) {
		accesses = l.makeRoom(seq, accesses)
	}
	e := l.chunk.next(seq, accesses)
	l.open = e
	return &e.Turn
}

// Begin notes that the turn which has been prepared has come.
func (l *Lane) Begin(now uint64) {
	l.open.started = now
	l.chunk.publish()
}

// makeRoom returns the accesses that are left for the op's own entry, which now fits.
func (l *Lane) makeRoom(seq uint64, accesses []dep.Access) []dep.Access {
	most := len(l.chunk.uses)
	for len(accesses) > most {
		l.add(kindMoreUses, seq, "", accesses[:most])
		accesses = accesses[most:]
	}
	l.needRoom(len(accesses))
	return accesses
}

func (l *Lane) needRoom(uses int) {
	if !l.chunk.hasRoom(uses) {
		l.log.trade(l)
	}
}

// add publishes an entry that is no turn, and has no time yet.
func (l *Lane) add(kind entryKind, seq uint64, name string, accesses []dep.Access) *entry {
	l.needRoom(len(accesses))
	l.open = nil // The new entry may take the last room for a failure.
	c := l.chunk
	e := c.next(seq, accesses)
	e.kind, e.Name = kind, name
	c.notTurns++
	c.publish()
	return e
}

// Succeed is End for an op that has succeeded, if the lane's last call was its Begin. It can be inlined.
func (l *Lane) Succeed(now uint64) { cpu.StoreRelease(&l.open.stopped, now) }

// Return notes that an async op has given up its worker.
func (l *Lane) Return(now, seq uint64) {
	e := l.entryToStop(seq, "")
	e.onlyReturned = true
	cpu.StoreRelease(&e.stopped, now)
}

// End notes that an op has ended. Its outcome is 0 and f is nil if it has succeeded.
func (l *Lane) End(now, seq uint64, name string, outcome uint8, f *dep.Failure) {
	e := l.entryToStop(seq, name)
	e.outcome = outcome
	if f != nil {
		e.failure = l.chunk.keep(f)
	}
	cpu.StoreRelease(&e.stopped, now)
}

// isOpen tells whether the lane's last call was the Begin of the op numbered seq.
func (l *Lane) isOpen(seq uint64) bool {
	return l.open != nil && l.open.seq == seq && l.open.stopped == 0
}

// entryToStop returns an entry in the lane's chunk, which has room for a failure. A new one repeats the op's name, since
// it may outlast the entry of the turn.
func (l *Lane) entryToStop(seq uint64, name string) *entry {
	if l.isOpen(seq) {
		return l.open
	}
	return l.add(kindStop, seq, name, nil)
}
