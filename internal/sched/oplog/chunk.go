package oplog

import (
	"sync/atomic"
	"unsafe"

	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/sched/dep"
)

// Turn is what is known of an op when its turn comes.
type Turn struct {
	Priority int64
	// Worker is -1 if no worker has taken the op.
	Worker int32
	// Pool is an index among the engine's pools.
	Pool           uint16
	Async, StandIn bool
}

// holdsLane tells whether the op has its lane to itself until it ends, so that its end goes into the entry of its turn.
func (t Turn) holdsLane() bool { return t.Worker >= 0 && !t.Async && !t.StandIn }

// entry is one fact about the op numbered seq. Most ops need only one.
type entry struct {
	seq  uint64
	name string
	Turn
	started uint64
	// stopped is when the op ended or gave up its worker, as ended tells, and 0 until then. It is accessed atomically, and
	// the three fields after it may be read only once it is set.
	stopped uint64
	ended   bool
	outcome uint8
	failure uint8 // one more than an index in the chunk's failures, or 0

	kind entryKind
	// The entry's uses are those of its chunk from firstUse until endOfUses.
	firstUse, endOfUses uint16
}

type entryKind uint8

const (
	kindTurn     entryKind = iota // the op's turn has come
	kindStop                      // it has stopped, and its turn is not the last entry of the same lane
	kindMoreUses                  // uses that did not fit in one chunk with its turn
	kindFirstUse                  // from this op on, the address of the one use is that of another variable
	kindGap                       // from this op on, any address may be that of another variable
)

// use is the address of a variable, with the lowest bit set if an op writes it.
type use uintptr

func useOf(a dep.Access) use {
	u := use(unsafe.Pointer(a.Var()))
	if a.Mode().Writes() {
		u |= 1
	}
	return u
}

func (u use) writes() bool { return u&1 != 0 }

func (u use) variable() use { return u &^ 1 }

// The shape of a chunk. It is full as soon as it lacks room of any one kind.
const (
	mostEntries       = 256
	fewestEntries     = 8
	usesPerEntry      = 3
	entriesPerFailure = 8
	// bytesPerEntry includes an entry's share of the uses and the failures.
	bytesPerEntry = int(unsafe.Sizeof(entry{})+usesPerEntry*unsafe.Sizeof(use(0))) + 1
)

// chunk holds a stretch of one lane's entries. It also holds their failures, which bounds how many a log keeps alive.
type chunk struct {
	entries  []entry
	uses     []use
	failures []*dep.Failure

	count uint32 // of entries; readers load it atomically
	// These are for the writer, until it has traded the chunk.
	useCount, failureCount int
	notTurns               int // the entries of other kinds

	fullAt uint64
	_      cpu.Pad
}

func (c *chunk) hasRoom(uses int) bool {
	return int(c.count) < len(c.entries) && c.useCount+uses <= len(c.uses) && c.failureCount < len(c.failures)
}

// next returns the entry to be filled in and then published.
func (c *chunk) next(kind entryKind, seq uint64, accesses []dep.Access) *entry {
	e := &c.entries[c.count]
	uses := c.uses[c.useCount:][:len(accesses)]
	for i, a := range accesses {
		uses[i] = useOf(a)
	}
	e.seq, e.kind, e.stopped, e.firstUse = seq, kind, 0, uint16(c.useCount)
	c.useCount += len(accesses)
	e.endOfUses = uint16(c.useCount)
	if kind != kindTurn {
		c.notTurns++
	}
	return e
}

func (c *chunk) publish() { cpu.StoreRelease(&c.count, c.count+1) }

// keep returns the value of entry.failure for f. The ops that one failure skips share a place.
func (c *chunk) keep(f *dep.Failure) uint8 {
	for i, kept := range c.failures[:c.failureCount] {
		if kept == f {
			return uint8(i + 1)
		}
	}
	c.failures[c.failureCount] = f
	c.failureCount++
	return uint8(c.failureCount)
}

func (c *chunk) empty() {
	clear(c.failures[:c.failureCount])
	c.count, c.useCount, c.failureCount, c.notTurns = 0, 0, 0, 0
}

// copyFrom copies what has been published of from, which has the same shape, while its writer goes on.
func (c *chunk) copyFrom(from *chunk) {
	c.count = atomic.LoadUint32(&from.count)
	for i := range c.count {
		e, to := &from.entries[i], &c.entries[i]
		to.seq, to.kind, to.firstUse, to.endOfUses = e.seq, e.kind, e.firstUse, e.endOfUses
		to.name, to.Turn, to.started = e.name, e.Turn, e.started
		c.useCount = int(e.endOfUses)
		to.stopped = atomic.LoadUint64(&e.stopped)
		if to.stopped != 0 {
			to.ended, to.outcome, to.failure = e.ended, e.outcome, e.failure
			c.failureCount = max(c.failureCount, int(e.failure))
		}
	}
	copy(c.uses, from.uses[:c.useCount])
	copy(c.failures, from.failures[:c.failureCount])
}

// newChunks takes their memory in a few large pieces, which the allocator does not round up by much.
func newChunks(count, entriesEach int) []chunk {
	usesEach, failuresEach := entriesEach*usesPerEntry, entriesEach/entriesPerFailure
	entries, uses, failures := make([]entry, count*entriesEach), make([]use, count*usesEach), make([]*dep.Failure, count*failuresEach)
	chunks := make([]chunk, count)
	for i := range chunks {
		c := &chunks[i]
		c.entries, entries = entries[:entriesEach], entries[entriesEach:]
		c.uses, uses = uses[:usesEach], uses[usesEach:]
		c.failures, failures = failures[:failuresEach], failures[failuresEach:]
	}
	return chunks
}
