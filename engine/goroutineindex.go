package engine

import (
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/engine/internal/goroutine"
)

// goroutineIndex knows which goroutines run an engine's ops, so that a wait can tell whose place it blocks.
type goroutineIndex struct {
	dos atomic.Int32 // calls of Do whose functions are running; a snapshot tells on which goroutines

	mu      sync.RWMutex
	workers map[goroutine.ID]*worker
}

func (r *goroutineIndex) addWorker(id goroutine.ID, w *worker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.workers == nil {
		r.workers = map[goroutine.ID]*worker{}
	}
	r.workers[id] = w
}

func (r *goroutineIndex) removeWorker(id goroutine.ID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.workers, id)
}

// worker returns nil if the goroutine is no worker.
func (r *goroutineIndex) worker(id goroutine.ID) *worker {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.workers[id]
}
