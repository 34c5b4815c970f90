package local

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/base/spin"
)

// world is what the ranks of one group share.
type world struct {
	size    int
	crowded bool
	lanes   []atomic.Pointer[lane] // from*size + to, made on first use
	gone    []atomic.Pointer[error]
	aborted atomic.Pointer[error]
	_       cpu.Pad

	offers []offer
	// lending is read-locked by a rank that works on its peers' offers. One that has to take its offer back sets
	// revoked and then takes the write lock, to wait for them.
	lending sync.RWMutex
	revoked atomic.Pointer[error]

	mu     sync.Mutex
	splits map[splitKey]*split
}

// end is one rank.
type end struct {
	*world
	rank  int
	calls int // of Split
	reduction
	_ cpu.Pad
}

// New returns the n ends of a new group. It panics unless n is positive.
func New(n int) []backend.Backend {
	if n <= 0 {
		panic(fmt.Sprintf("local: a group of %d ranks", n))
	}
	return newEnds(n, n > spin.Cores())
}

func newEnds(n int, crowded bool) []backend.Backend {
	w := &world{
		size: n, crowded: crowded,
		lanes: make([]atomic.Pointer[lane], n*n), gone: make([]atomic.Pointer[error], n), offers: make([]offer, n),
		splits: map[splitKey]*split{},
	}
	ends := make([]backend.Backend, n)
	for rank := range ends {
		ends[rank] = &end{world: w, rank: rank}
	}
	return ends
}

func (e *end) Rank() int { return e.rank }

func (e *end) Size() int { return e.size }

func (e *end) Abort(cause error) {
	if e.aborted.CompareAndSwap(nil, remote(cause)) {
		for i := range e.lanes {
			e.lanes[i].Load().wakeBoth()
		}
	}
}

func (e *end) Close(cause error) error {
	if e.gone[e.rank].CompareAndSwap(nil, remote(cause)) {
		for peer := range e.size {
			e.lanes[e.rank*e.size+peer].Load().wakeBoth()
			e.lanes[peer*e.size+e.rank].Load().wakeBoth()
		}
	}
	return nil
}

// remote strips an error of what would not reach another process, so that programs behave alike on every back end.
func remote(err error) *error {
	err = backend.DecodeError(backend.EncodeError(err))
	return &err
}

// obstacle returns the reason why this rank cannot deal with peer, or nil.
func (e *end) obstacle(peer int) error {
	// The abort is read last, so that whoever sees a Close also sees an earlier abort. With cmp.Or this would not be inlined.
	err := e.gone[peer].Load()
	if closed := e.gone[e.rank].Load(); closed != nil {
		err = closed
	}
	if aborted := e.aborted.Load(); aborted != nil {
		err = aborted
	}
	if err != nil {
		return *err
	}
	return nil
}

// splitKey names a new group by the call that makes it and its first rank.
type splitKey struct{ call, first int }

type split struct {
	ends    []backend.Backend
	missing int
}

// Split waits for nobody, so other ranks may have their ends of the new group although it fails on this one. It therefore
// takes its own end in any case, and closes it if it fails.
func (e *end) Split(_ context.Context, ranks []int) (backend.Backend, error) {
	e.calls++
	failure := e.obstacle(e.rank)
	if len(ranks) == 0 {
		return nil, failure
	}
	child := e.takeEnd(ranks)
	if failure != nil {
		_ = child.Close(backend.Lost(child.Rank(), failure)) // It cannot fail.
		return nil, failure
	}
	return child, nil
}

// takeEnd returns this rank's end of a new group, which the first of its ranks to come makes.
func (e *end) takeEnd(ranks []int) backend.Backend {
	e.mu.Lock()
	defer e.mu.Unlock()
	key := splitKey{e.calls, ranks[0]}
	s := e.splits[key]
	if s == nil {
		s = &split{newEnds(len(ranks), e.crowded), len(ranks)}
		e.splits[key] = s
	}
	if s.missing--; s.missing == 0 {
		delete(e.splits, key)
	}
	return s.ends[slices.Index(ranks, e.rank)]
}
