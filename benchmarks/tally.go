package benchmarks

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/benchmarks/internal/liveness"
)

// tally counts the ops that a scheduler runs. It does so in timed runs too, because a scheduler may lose ops only under
// that load.
type tally struct {
	// An op with work counts as begun and then as ended. An empty one counts once, since each count adds to its time.
	empty, begun, ended liveness.Counter
	// paused leaves empty ops uncounted.
	paused atomic.Bool
	// completions keeps async ops from allocating on the tally's account.
	completions sync.Pool
}

// counting returns w with ops that also count themselves.
func (t *tally) counting(w Workload) Workload {
	// Empty ops share one function, or each would cost a large graph a cache miss.
	countEmpty := func() {
		if !t.paused.Load() {
			t.empty.Increment()
		}
	}
	w.Ops = slices.Clone(w.Ops)
	for i := range w.Ops {
		op := &w.Ops[i]
		switch run, async := op.Run, op.Async; {
		case async != nil:
			op.Async = func(done func()) {
				t.begun.Increment()
				async(t.countingDone(done))
			}
		case run != nil:
			op.Run = func() {
				t.begun.Increment()
				defer t.ended.Increment() // An op that panics must not seem to run for ever.
				run()
			}
		default:
			op.Run = countEmpty
		}
	}
	return w
}

// completion is the end of one async op.
type completion struct{ done, countAndDone func() }

func (t *tally) countingDone(done func()) func() {
	c, ok := t.completions.Get().(*completion)
	if !ok {
		c = new(completion)
		c.countAndDone = func() {
			done := c.done
			t.completions.Put(c)
			t.ended.Increment()
			done()
		}
	}
	c.done = done
	return c.countAndDone
}

// read returns how many ops have ended, and how many are under way.
func (t *tally) read() (ended, underWay int64) {
	// In this order, an op that runs between the loads cannot make underWay negative.
	withWork := t.ended.Load()
	underWay = t.begun.Load() - withWork
	return withWork + t.empty.Load(), underWay
}
