package oplog

import (
	"sync/atomic"
	"unsafe"

	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/sched/dep"
)

// Turn is what is known of an op when its turn comes.
type Turn struct {
	Name     string
	Priority int64
	// Worker is -1 if no worker has taken the op.
	Worker int32
	// Pool is an index among the engine's pools.
	Pool           uint16
	Async, StandIn bool
}

// holdsAppender tells whether the op has its appender to itself until it ends, so that its end goes into the entry of its turn.
func (t *Turn) holdsAppender() bool { return t.Worker >= 0 && !t.Async && !t.StandIn }

// entry is one fact about the op numbered seq. Most ops need only one. It starts out zero, which is right for most
// of its fields.
type entry struct {
	seq uint64
	Turn
	started uint64
	// stopped is when the op ended or gave up its worker, and 0 until then. It is accessed atomically, and
	// the three fields after it may be read only once it is set.
	stopped      uint64
	onlyReturned bool
	outcome      uint8
	failure      uint8 // one more than an index in the chunk's failures, or 0

	kind entryKind
	// The entry's uses are those of its chunk from the end of the last entry's until endOfUses.
	endOfUses uint16
}

type entryKind uint8

const (
	kindTurn     entryKind = iota // the op's turn has come
	kindStop                      // it has stopped, and its turn is not the last entry of the same appender
	kindMoreUses                  // uses that did not fit in one chunk with its turn
	kindFirstUse                  // from this op on, the address of the one use is that of another variable
	kindGap                       // from this op on, any address may be that of another variable
)

// The shape of a chunk. It is full as soon as it lacks room of any one kind.
const (
	mostEntries       = 256
	fewestEntries     = 8
	usesPerEntry      = 3
	entriesPerFailure = 8
	// bytesPerEntry includes an entry's share of the uses and the failures.
	bytesPerEntry = int(unsafe.Sizeof(entry{})+usesPerEntry*unsafe.Sizeof(dep.WeakAccess(0))) + 1
)

// chunk holds a stretch of one appender's entries. It also holds their failures, which bounds how many a log keeps alive.
type chunk struct {
	entries  []entry
	uses     []dep.WeakAccess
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
func (c *chunk) next(seq uint64, accesses []dep.Access) *entry {
	e, n := &c.entries[c.count], c.useCount
	for _, a := range accesses {
		c.uses[n] = a.Weak()
		n++
	}
	*e = entry{}
	e.seq, e.endOfUses, c.useCount = seq, uint16(n), n
	return e
}

// prefetch starts to fetch the next entries but a few, two at a time. A log is larger than a core's cache, and the engine's
// next atomic operation would wait for a store that misses.
func (c *chunk) prefetch() {
	const ahead = 8
	if i := int(c.count) + ahead; i%2 == 0 && i+1 < len(c.entries) {
		cpu.Prefetch(unsafe.Pointer(&c.entries[i]))
	}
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
	clear(c.failures)
	c.count, c.useCount, c.failureCount, c.notTurns = 0, 0, 0, 0
}

// copyFrom copies what has been published of from, which has the same shape, while its writer goes on.
func (c *chunk) copyFrom(from *chunk) {
	c.count = atomic.LoadUint32(&from.count)
	for i := range c.count {
		e, to := &from.entries[i], &c.entries[i]
		to.seq, to.kind, to.endOfUses = e.seq, e.kind, e.endOfUses
		to.Turn, to.started = e.Turn, e.started
		c.useCount = int(e.endOfUses)
		to.stopped = atomic.LoadUint64(&e.stopped)
		if to.stopped != 0 {
			to.onlyReturned, to.outcome, to.failure = e.onlyReturned, e.outcome, e.failure
			c.failureCount = max(c.failureCount, int(e.failure))
		}
	}
	copy(c.uses, from.uses[:c.useCount])
	copy(c.failures, from.failures[:c.failureCount])
}

// newChunks takes their memory in a few large pieces, which the allocator does not round up by much.
func newChunks(count, entriesEach int) []chunk {
	usesEach, failuresEach := entriesEach*usesPerEntry, entriesEach/entriesPerFailure
	entries := make([]entry, count*entriesEach)
	uses := make([]dep.WeakAccess, count*usesEach)
	failures := make([]*dep.Failure, count*failuresEach)
	chunks := make([]chunk, count)
	for i := range chunks {
		c := &chunks[i]
		c.entries, entries = entries[:entriesEach], entries[entriesEach:]
		c.uses, uses = uses[:usesEach], uses[usesEach:]
		c.failures, failures = failures[:failuresEach], failures[failuresEach:]
	}
	return chunks
}
