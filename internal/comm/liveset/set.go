package liveset

import (
	"cmp"
	"maps"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/varflow/varflow/status/live"
)

// Version is that of the JSON of a live.Process.
const Version = 1

// Entry is the place of one thing in the set. The thing has it as a field, whose zero value is in no set.
type Entry struct {
	id      uint64
	cleanup runtime.Cleanup
}

var (
	lastID atomic.Uint64

	mu      sync.Mutex
	readers = map[uint64]func() (live.Status, bool){} // by ID
)

// Add puts a thing in the set, from where any goroutine may call status at once. That must not hold on to the thing, so it is
// best a method expression.
func Add[T any](e *Entry, thing *T, status func(*T) live.Status) {
	e.id = lastID.Add(1)
	e.cleanup = runtime.AddCleanup(thing, remove, e.id)
	pointer := weak.Make(thing)
	mu.Lock()
	readers[e.id] = func() (live.Status, bool) {
		if thing := pointer.Value(); thing != nil {
			return status(thing), true
		}
		return live.Status{}, false
	}
	mu.Unlock()
	serveIfAsked()
}

// ID is 0 until the entry has been added.
func (e *Entry) ID() uint64 { return e.id }

// Remove may be called more than once.
func (e *Entry) Remove() {
	e.cleanup.Stop()
	remove(e.id)
}

func remove(id uint64) {
	mu.Lock()
	delete(readers, id)
	mu.Unlock()
	stopServingIfEmpty()
}

// Read returns the status of all that is in the set.
func Read() live.Process {
	mu.Lock()
	all := slices.Collect(maps.Values(readers))
	mu.Unlock()

	host, _ := os.Hostname() // A status is of use without it.
	p := live.Process{Version: Version, Host: host, PID: os.Getpid(), Statuses: []live.Status{}}
	for _, read := range all {
		// An engine whose Close has given up is still in the set when its last op ends.
		if s, ok := read(); ok && s.State != live.StateClosed {
			p.Statuses = append(p.Statuses, s)
		}
	}
	slices.SortFunc(p.Statuses, func(a, b live.Status) int { return cmp.Compare(a.ID, b.ID) })
	p.Time = time.Now()
	return p
}
