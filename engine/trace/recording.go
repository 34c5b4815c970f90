package trace

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/cpu"
)

// recording collects events. Each worker adds to a shard of its own, up to the number of shards.
type recording struct {
	rank    int
	room    atomic.Int64 // in bytes; negative once an event has not fitted
	dropped atomic.Int64
	shards  [64]shard
}

type shard struct {
	mu sync.Mutex
	// Chunks of a fixed size, because a slice that grew would for a moment take more than twice its memory.
	chunks [][]engine.Event
	_      cpu.Pad
}

const chunkEvents = 32

func newRecording(cfg Config) *recording {
	r := &recording{rank: cfg.Rank}
	if r.room.Store(defaultMaxBytes); cfg.MaxBytes > 0 {
		r.room.Store(int64(cfg.MaxBytes))
	}
	return r
}

func (r *recording) add(ev engine.Event) {
	size := int(unsafe.Sizeof(ev)) + 8*cap(ev.After) + len(ev.Name)
	if isOrigin(&ev) {
		size += len(ev.Err.Error())
	}
	if r.room.Add(-int64(size)) < 0 {
		r.dropped.Add(1)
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

func (r *recording) trace() *Trace {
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
	return t
}
