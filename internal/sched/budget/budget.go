package budget

import (
	"container/list"
	"sync"

	"github.com/varflow/varflow/internal/base/invariant"
)

// Budget is a limit on bytes. A pusher first reserves them, and then hands them to the [Charge] of its op.
//
// Bytes fit if they keep the total within the limit, or if nothing else counts, so an op that is larger than the whole
// budget runs alone.
type Budget struct {
	limit int64

	mu    sync.Mutex
	used  int64
	queue list.List // of *request
}

type request struct {
	bytes   int64
	granted chan struct{}
}

// New returns a budget of limit bytes.
func New(limit int64) *Budget { return &Budget{limit: limit} }

// Clamp returns what an op that states this many bytes counts as. Any op beyond the limit has the same effect.
func (b *Budget) Clamp(bytes int64) int64 { return min(bytes, b.limit) }

// TryReserve reserves bytes if they fit and nobody is waiting.
func (b *Budget) TryReserve(bytes int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.queue.Len() > 0 || !b.fitsLocked(bytes) {
		return false
	}
	b.used += bytes
	return true
}

// ReserveNow reserves bytes, whether they fit or not.
func (b *Budget) ReserveNow(bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used += bytes
}

// Reserve waits until bytes fit or either channel is closed. In both cases it reserves them.
func (b *Budget) Reserve(bytes int64, cancelled, closing <-chan struct{}) {
	r := &request{bytes: bytes, granted: make(chan struct{})}
	b.mu.Lock()
	place := b.queue.PushBack(r)
	b.grantLocked()
	b.mu.Unlock()

	select {
	case <-r.granted:
		return
	case <-cancelled:
	case <-closing:
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case <-r.granted:
	default:
		b.queue.Remove(place)
		b.used += bytes
		b.grantLocked()
	}
}

func (b *Budget) fitsLocked(bytes int64) bool { return b.used == 0 || bytes <= b.limit-b.used }

func (b *Budget) grantLocked() {
	for first := b.queue.Front(); first != nil; first = b.queue.Front() {
		r := first.Value.(*request)
		if !b.fitsLocked(r.bytes) {
			return
		}
		b.queue.Remove(first)
		b.used += r.bytes
		close(r.granted)
	}
}

// Charge is the bytes that one op has stated. They count, once, while anyone holds the charge: the op itself until it
// ends, and each pending Free of a variable that it wrote. So only bytes that waiting can bring back are counted, and a
// variable that is never freed costs the budget nothing.
type Charge struct {
	budget  *Budget
	bytes   int64
	holders int // under budget.mu
}

// Charge turns reserved bytes into a charge with one holder.
func (b *Budget) Charge(bytes int64) *Charge { return &Charge{budget: b, bytes: bytes, holders: 1} }

// Bytes returns the size of the charge, which is 0 for a nil one.
func (c *Charge) Bytes() int64 {
	if c == nil {
		return 0
	}
	return c.bytes
}

// Hold adds a holder. It does not wait, since the bytes are in use already.
func (c *Charge) Hold() {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.holders == 0 {
		b.used += c.bytes
	}
	c.holders++
}

// Release removes a holder.
func (c *Charge) Release() {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	invariant.Check(c.holders > 0, "a charge is released once for each holder")
	c.holders--
	if c.holders == 0 {
		b.used -= c.bytes
		b.grantLocked()
	}
}
