package trace

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/base/cpu"
)

const defaultMaxBytes = 64 << 20

// firstOps collects events until it is full. Each worker adds to a shard of its own, up to the number of shards.
type firstOps struct {
	engine  *engine.Engine
	rank    int
	room    atomic.Int64 // in bytes; negative once an event has not fitted
	dropped atomic.Int64
	shards  [64]shard

	mu    sync.Mutex
	spans []Span
}

type shard struct {
	mu sync.Mutex
	// Chunks of a fixed size, because a slice that grew would for a moment take more than twice its memory.
	chunks [][]engine.Event
	_      cpu.Pad
}

const chunkEvents = 32

func newFirstOps(e *engine.Engine, cfg Config) *firstOps {
	r := &firstOps{engine: e, rank: cfg.Rank}
	if r.room.Store(defaultMaxBytes); cfg.MaxBytes > 0 {
		r.room.Store(int64(cfg.MaxBytes))
	}
	return r
}

func (r *firstOps) attach() (detach func()) { return r.engine.Observe(r.add) }

func (r *firstOps) add(ev engine.Event) {
	size := int(unsafe.Sizeof(ev)) + 8*cap(ev.After) + len(ev.Name)
	if isOrigin(&ev) {
		size += len(ev.Err.Error())
	}
	if !r.fits(size) {
		return
	}
	s := &r.shards[(ev.Worker+1)%len(r.shards)]
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := len(s.chunks); n == 0 || len(s.chunks[n-1]) == chunkEvents {
		s.chunks = append(s.chunks, make([]engine.Event, 0, chunkEvents))
	}
	last := &s.chunks[len(s.chunks)-1]
	*last = append(*last, ev)
}

func (r *firstOps) fits(size int) bool {
	ok := r.room.Add(-int64(size)) >= 0
	if !ok {
		r.dropped.Add(1)
	}
	return ok
}

func (r *firstOps) addSpan(s Span) {
	if r.fits(2*int(unsafe.Sizeof(s)) + len(s.Name)) { // twice, for the slice's growth
		r.mu.Lock()
		defer r.mu.Unlock()
		r.spans = append(r.spans, s)
	}
}

func (r *firstOps) trace() *Trace {
	t := &Trace{Rank: r.rank, Dropped: int(r.dropped.Load())}
	for i := range r.shards {
		s := &r.shards[i]
		s.mu.Lock()
		for _, chunk := range s.chunks {
			t.Events = append(t.Events, chunk...)
		}
		s.mu.Unlock()
	}
	slices.SortFunc(t.Events, func(a, b engine.Event) int { return cmp.Compare(a.ID, b.ID) })
	r.mu.Lock()
	t.Spans = slices.Clone(r.spans)
	r.mu.Unlock()
	slices.SortStableFunc(t.Spans, func(a, b Span) int { return a.Start.Compare(b.Start) })
	return t
}
