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

// Begin notes that the turn of the op numbered seq has come.
func (l *Lane) Begin(now, seq uint64, name string, turn Turn, accesses []dep.Access) {
	if !l.chunk.hasRoom(len(accesses)) {
		accesses = l.makeRoom(seq, accesses)
	}
	c := l.chunk
	e := c.next(kindTurn, seq, accesses)
	e.name, e.Turn, e.started = name, turn, now
	c.publish()
	l.open = e
}

// makeRoom returns the accesses that are left for the op's own entry, which now fits.
func (l *Lane) makeRoom(seq uint64, accesses []dep.Access) []dep.Access {
	most := len(l.chunk.uses)
	for len(accesses) > most {
		l.add(kindMoreUses, seq, accesses[:most])
		accesses = accesses[most:]
	}
	l.needRoom(len(accesses))
	return accesses
}

func (l *Lane) needRoom(uses int) {
	if !l.chunk.hasRoom(uses) {
		l.open = nil
		l.log.trade(l)
	}
}

// add writes an entry that has no time.
func (l *Lane) add(kind entryKind, seq uint64, accesses []dep.Access) {
	l.needRoom(len(accesses))
	l.chunk.next(kind, seq, accesses)
	l.chunk.publish()
}

// Succeed is End for an op that has succeeded, if the lane's last call was its Begin. It can be inlined.
func (l *Lane) Succeed(now uint64) {
	e := l.open
	e.ended, e.outcome, e.failure = true, 0, 0
	cpu.StoreRelease(&e.stopped, now)
}

// Return notes that an async op has given up its worker.
func (l *Lane) Return(now, seq uint64) {
	e := l.entryToStop(seq, "")
	e.ended, e.failure = false, 0
	cpu.StoreRelease(&e.stopped, now)
}

// End notes that an op has ended. Its outcome is 0 and f is nil if it has succeeded.
func (l *Lane) End(now, seq uint64, name string, outcome uint8, f *dep.Failure) {
	e := l.entryToStop(seq, name)
	e.ended, e.outcome, e.failure = true, outcome, 0
	if f != nil {
		e.failure = l.chunk.keep(f)
	}
	cpu.StoreRelease(&e.stopped, now)
}

// entryToStop returns an entry in the lane's chunk, which has room for a failure. A new one repeats the op's name, since
// it may outlast the entry of the turn.
func (l *Lane) entryToStop(seq uint64, name string) *entry {
	if e := l.open; e != nil && e.seq == seq && e.stopped == 0 {
		return e
	}
	l.needRoom(0)
	l.open = nil // This entry may take the last room for a failure.
	e := l.chunk.next(kindStop, seq, nil)
	e.name = name
	l.chunk.publish()
	return e
}
