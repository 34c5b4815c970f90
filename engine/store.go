package engine

import (
	"sync"
	"unsafe"

	"github.com/varflow/varflow/internal/cpu"
)

const (
	// slabRecords makes a slab 64 KiB. An object that large starts on a page, so records start on cache lines.
	slabRecords = 256
	// batchRecords is how many records go back to the pushers at once, which is how seldom a worker locks the depot.
	batchRecords = 64
	// prefetchAhead gives a record's lines the time of two pushes to arrive from the core that ended it.
	prefetchAhead = 2
)

type batch struct {
	records [batchRecords]*record
	n       int
	next    *batch
}

// depot is where finishers leave full batches of free records, and pushers leave empty ones.
type depot struct {
	mu          sync.Mutex
	full, empty *batch
}

// deposit takes a full batch and returns an empty one.
func (d *depot) deposit(b *batch) *batch {
	d.mu.Lock()
	defer d.mu.Unlock()
	b.next, d.full = d.full, b
	if b = d.empty; b == nil {
		return new(batch)
	}
	d.empty = b.next
	return b
}

// withdraw takes an empty batch and returns a full one, or the same if there is none.
func (d *depot) withdraw(b *batch) *batch {
	d.mu.Lock()
	defer d.mu.Unlock()
	full := d.full
	if full == nil {
		return b
	}
	d.full = full.next
	b.next, d.empty = d.empty, b
	return full
}

// recordStore hands out records under the push lock. It grows to the largest number of ops ever pending at once.
type recordStore struct {
	free   *batch
	slabs  []*[slabRecords]record
	unused []record // of the last slab
}

func (s *recordStore) take(d *depot) *record {
	b := s.free
	if b == nil || b.n == 0 {
		b = s.refill(d)
	}
	b.n--
	if b.n >= prefetchAhead {
		cpu.Prefetch(unsafe.Pointer(b.records[b.n-prefetchAhead]))
	}
	return b.records[b.n]
}

func (s *recordStore) refill(d *depot) *batch {
	if s.free == nil {
		s.free = new(batch)
	}
	b := d.withdraw(s.free)
	s.free = b
	if b.n > 0 {
		return b
	}
	if len(s.unused) == 0 {
		slab := new([slabRecords]record)
		s.slabs, s.unused = append(s.slabs, slab), slab[:]
	}
	for i := range b.records {
		b.records[batchRecords-1-i] = &s.unused[i]
	}
	b.n, s.unused = batchRecords, s.unused[batchRecords:]
	return b
}

// live yields the records of the ops that have not ended.
func (s *recordStore) live(yield func(*record) bool) {
	for _, slab := range s.slabs {
		for i := range slab {
			if r := &slab[i]; r.Live() && !yield(r) {
				return
			}
		}
	}
}
