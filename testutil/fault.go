package testutil

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/sentinel"
)

// FaultKind is what goes wrong with a call.
type FaultKind int

const (
	// Delay holds the call back for a random time, up to Fault.Delay.
	Delay FaultKind = iota
	// Fail makes it return [ErrInjected].
	Fail
	// Hang blocks it until its context ends, or its group is aborted or closed.
	Hang
	// Corrupt flips one bit of the longest message that it receives.
	Corrupt
	// Cut takes its rank out of the group and all its splits, as if it had died.
	Cut
)

// ErrInjected is wrapped by the failures that [Inject] causes.
var ErrInjected = sentinel.New("testutil.ErrInjected", "injected fault")

// AllRanks is the Rank of a fault that strikes on each.
const AllRanks = -1

// Fault strikes calls of Exchange.
type Fault struct {
	Kind FaultKind
	// Rank is where, or AllRanks.
	Rank int
	// Call picks the n-th call on that rank, from 1, counting those of its splits too. 0 picks every call.
	Call int
	// Probability, if not 0, is the chance that a call so picked is struck.
	Probability float64
	Delay       time.Duration
}

// Inject returns b with faults. The seed and the order of a rank's calls decide all that is random. Every collective then
// goes through Exchange, since the result has none of b's native ones, so wrap the ends of all ranks.
func Inject(b backend.Backend, seed uint64, faults ...Fault) backend.Backend {
	plan := &faultPlan{rank: b.Rank(), faults: slices.Clone(faults), random: rand.New(rand.NewPCG(seed, uint64(b.Rank())))}
	return plan.wrap(b)
}

// faultPlan is what a rank's groups share.
type faultPlan struct {
	rank   int
	faults []Fault

	mu     sync.Mutex
	random *rand.Rand
	calls  int
	ends   []backend.Backend
}

type faulty struct {
	backend.Backend
	plan *faultPlan
}

func (p *faultPlan) wrap(b backend.Backend) backend.Backend {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ends = append(p.ends, b)
	return faulty{b, p}
}

// strike counts a call, and returns its faults and a random number from 0 to 1.
func (p *faultPlan) strike() (struck []Fault, draw float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls++
	for _, f := range p.faults {
		if (f.Rank == p.rank || f.Rank == AllRanks) && (f.Call == 0 || f.Call == p.calls) && p.random.Float64() < cmp.Or(f.Probability, 1) {
			struck = append(struck, f)
		}
	}
	return struck, p.random.Float64()
}

func (f faulty) Split(ctx context.Context, ranks []int) (backend.Backend, error) {
	b, err := f.Backend.Split(ctx, ranks)
	if b == nil || err != nil {
		return nil, err
	}
	return f.plan.wrap(b), nil
}

func (f faulty) Exchange(ctx context.Context, sends, recvs []backend.Message) error {
	struck, draw := f.plan.strike()
	for _, fault := range struck {
		var err error
		switch fault.Kind {
		case Delay:
			err = pause(ctx, time.Duration(draw*float64(fault.Delay)))
		case Fail:
			err = ErrInjected
		case Hang:
			for err == nil { // an empty exchange tells whether the group has ended
				err = cmp.Or(f.Backend.Exchange(ctx, nil, nil), pause(ctx, 10*time.Millisecond))
			}
		case Corrupt:
			defer corrupt(recvs, draw)
		case Cut:
			f.plan.cut()
		}
		if err != nil {
			return err
		}
	}
	return f.Backend.Exchange(ctx, sends, recvs)
}

func (p *faultPlan) cut() {
	p.mu.Lock()
	ends := slices.Clone(p.ends)
	p.mu.Unlock()
	for _, b := range slices.Backward(ends) {
		_ = b.Close(backend.Lost(b.Rank(), ErrInjected))
	}
}

func corrupt(recvs []backend.Message, draw float64) {
	var longest []byte
	for _, m := range recvs {
		if len(m.Data) > len(longest) {
			longest = m.Data
		}
	}
	if bit := int(draw * float64(8*len(longest))); len(longest) > 0 {
		longest[bit/8] ^= 1 << (bit % 8)
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
