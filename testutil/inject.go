package testutil

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/varflow/varflow/collective/backend"
)

// Inject returns b with faults. The seed and the order of a rank's calls decide all that is random. Every collective then
// goes through Exchange, since the result has none of b's native ones, so wrap the ends of all ranks. It is a
// [backend.LocalRanker] if b is.
//
// It warns on standard error of an invalid fault, such as one for a rank that the group lacks. Once the result and its
// splits are closed, it warns of each fault for this rank that has never fired. [NewInjector] fails a test for the same.
func Inject(b backend.Backend, seed uint64, faults ...Fault) backend.Backend {
	warn := func(err error) { fmt.Fprintln(os.Stderr, "testutil.Inject:", err) }
	plan := newFaultPlan(b, seed, faults)
	for _, f := range faults {
		if err := f.check(b.Size()); err != nil {
			warn(err)
		}
	}
	plan.allClosed = func() {
		for i, f := range plan.faults {
			if f.appliesTo(plan.rank) && f.check(plan.size) == nil {
				if err := requireFired(f, i, []*faultPlan{plan}); err != nil {
					warn(err)
				}
			}
		}
	}
	return plan.wrap(b)
}

// faultPlan is what a rank's groups share.
type faultPlan struct {
	rank, size int
	faults     []Fault
	// allClosed, if set, is called when the last of the rank's ends has been closed.
	allClosed func()

	mu     sync.Mutex
	random *rand.Rand
	calls  int
	// progress has an element for each fault.
	progress []faultProgress
	ends     []backend.Backend
	openEnds int
}

// faultProgress is how far a fault has come on a rank, in the best of its calls.
type faultProgress int

const (
	// notPicked says that no call has had the fault's number.
	notPicked faultProgress = iota
	// notDrawn says that chance has spared all that had.
	notDrawn
	// noEffect says that it has struck a call to which it could do nothing.
	noEffect
	fired
)

func newFaultPlan(b backend.Backend, seed uint64, faults []Fault) *faultPlan {
	return &faultPlan{
		rank: b.Rank(), size: b.Size(), faults: slices.Clone(faults), progress: make([]faultProgress, len(faults)),
		random: rand.New(rand.NewPCG(seed, uint64(b.Rank()))),
	}
}

// faulty is one end with faults.
type faulty struct {
	backend.Backend
	plan      *faultPlan
	closeOnce sync.Once
}

// faultyAcrossHosts is a type of its own, because to have LocalRank at all says that the ranks may be on several hosts.
type faultyAcrossHosts struct {
	*faulty
	backend.LocalRanker
}

func (p *faultPlan) wrap(b backend.Backend) backend.Backend {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ends = append(p.ends, b)
	p.openEnds++
	end := &faulty{Backend: b, plan: p}
	if local, ok := b.(backend.LocalRanker); ok {
		return faultyAcrossHosts{end, local}
	}
	return end
}

// strike counts a call, and returns the indices of its faults and a random number from 0 to 1.
func (p *faultPlan) strike() (struck []int, draw float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls++
	for i, f := range p.faults {
		if !f.appliesTo(p.rank) || (f.Call != 0 && f.Call != p.calls) {
			continue
		}
		reached := notDrawn
		if p.random.Float64() < cmp.Or(f.Probability, 1) {
			struck, reached = append(struck, i), noEffect
		}
		p.progress[i] = max(p.progress[i], reached)
	}
	return struck, p.random.Float64()
}

func (p *faultPlan) markFired(fault int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.progress[fault] = fired
}

// status returns how far a fault has come, and in how many calls.
func (p *faultPlan) status(fault int) (progress faultProgress, calls int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.progress[fault], p.calls
}

func (p *faultPlan) endClosed() {
	p.mu.Lock()
	p.openEnds--
	last := p.openEnds == 0
	p.mu.Unlock()
	if last && p.allClosed != nil {
		p.allClosed()
	}
}

func (f *faulty) Close(cause error) error {
	defer f.closeOnce.Do(f.plan.endClosed)
	return f.Backend.Close(cause)
}

func (f *faulty) Split(ctx context.Context, ranks []int) (backend.Backend, error) {
	b, err := f.Backend.Split(ctx, ranks)
	if b == nil || err != nil {
		return nil, err
	}
	return f.plan.wrap(b), nil
}

func (f *faulty) Exchange(ctx context.Context, sends, recvs []backend.Message) error {
	struck, draw := f.plan.strike()
	var corruptions []int
	for _, i := range struck {
		fault := f.plan.faults[i]
		if fault.Kind == Corrupt {
			corruptions = append(corruptions, i)
			continue
		}
		f.plan.markFired(i)
		if err := f.obstruct(ctx, fault, draw); err != nil {
			return err
		}
	}
	err := f.Backend.Exchange(ctx, sends, recvs)
	// Several corruptions of one call flip its bit only once, since a second flip would undo the first.
	if err == nil && len(corruptions) > 0 && corrupt(recvs, draw) {
		for _, i := range corruptions {
			f.plan.markFired(i)
		}
	}
	return err
}

// obstruct carries out a fault that comes before the exchange. An error takes the place of that.
func (f *faulty) obstruct(ctx context.Context, fault Fault, draw float64) (err error) {
	switch fault.Kind {
	case Delay:
		err = pause(ctx, time.Duration(draw*float64(fault.Delay)))
	case Fail:
		err = ErrInjected
	case Hang:
		err = f.hang(ctx)
	case Cut:
		f.plan.cut()
	}
	return err
}

// hang returns when ctx or the group has ended. An empty exchange tells whether the group has.
func (f *faulty) hang(ctx context.Context) error {
	for {
		if err := f.Backend.Exchange(ctx, nil, nil); err != nil {
			return err
		}
		if err := pause(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
}

func (p *faultPlan) cut() {
	p.mu.Lock()
	ends := slices.Clone(p.ends)
	p.mu.Unlock()
	for _, b := range slices.Backward(ends) {
		_ = b.Close(backend.Lost(b.Rank(), ErrInjected))
	}
}

// corrupt returns false if there is no bit to flip.
func corrupt(recvs []backend.Message, draw float64) bool {
	var longest []byte
	for _, m := range recvs {
		if len(m.Data) > len(longest) {
			longest = m.Data
		}
	}
	if len(longest) == 0 {
		return false
	}
	bit := int(draw * float64(8*len(longest)))
	longest[bit/8] ^= 1 << (bit % 8)
	return true
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
