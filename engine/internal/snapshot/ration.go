package snapshot

import (
	"sync"
	"time"
)

const (
	// restFactor leaves an engine 98% of its time.
	restFactor = 50
	// longestRest keeps one snapshot that was descheduled from silencing the next for long.
	longestRest = 5 * time.Second
)

// RestAfter returns how long to go without snapshots after work on one that began at start.
func RestAfter(start time.Time) time.Duration { return min(restFactor*time.Since(start), longestRest) }

// Ration limits the snapshots of a large engine. Each reads every pending op under the push lock, so if each of a
// server's expired requests took one, the others would expire too. The zero value allows the first.
type Ration struct {
	mu   sync.Mutex
	next time.Time
}

// Try calls work, unless another call is doing so or has lately.
func (r *Ration) Try(work func()) (called bool) {
	if !r.mu.TryLock() {
		return false
	}
	defer r.mu.Unlock()
	start := time.Now()
	if start.Before(r.next) {
		return false
	}
	work()
	r.next = time.Now().Add(RestAfter(start))
	return true
}
