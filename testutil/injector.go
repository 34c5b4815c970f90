package testutil

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/varflow/varflow/collective/backend"
)

// Injector is [Inject] for all ranks of a test, which it keeps from passing only because a fault has never fired.
type Injector struct {
	seed   uint64
	faults []Fault

	plansMu sync.Mutex
	plans   []*faultPlan
}

// NewInjector returns an injector that fails the test, at its end, for each fault that is invalid, or that has fired on no
// rank and is not Optional. It sees only this process, so give a rank that is a process only its own faults.
//
// With [Plugin.Processes] the faults fire in the ranks' processes, where the test does not see it, so they must be Optional.
func NewInjector(t testing.TB, seed uint64, faults ...Fault) *Injector {
	t.Helper()
	in := &Injector{seed: seed, faults: slices.Clone(faults)}
	t.Cleanup(func() {
		t.Helper()
		if err := in.check(); err != nil && !t.Skipped() {
			t.Error(err)
		}
	})
	return in
}

// Wrap returns b with the faults, as [Inject] does. Call it for the end of each rank, from any goroutine.
func (in *Injector) Wrap(b backend.Backend) backend.Backend {
	plan := newFaultPlan(b, in.seed, in.faults)
	in.plansMu.Lock()
	defer in.plansMu.Unlock()
	in.plans = append(in.plans, plan)
	return plan.wrap(b)
}

func (in *Injector) check() error {
	in.plansMu.Lock()
	defer in.plansMu.Unlock()
	if len(in.plans) == 0 {
		if slices.ContainsFunc(in.faults, func(f Fault) bool { return !f.Optional }) {
			return errors.New("no fault has fired, because no back end has been wrapped in this process; " +
				"an injector cannot see the ranks that Plugin.Processes starts, so for those set Fault.Optional or use Inject")
		}
		return nil
	}
	slices.SortStableFunc(in.plans, func(a, b *faultPlan) int { return cmp.Compare(a.rank, b.rank) })
	largest := slices.MaxFunc(in.plans, func(a, b *faultPlan) int { return cmp.Compare(a.size, b.size) })
	var errs []error
	for i, f := range in.faults {
		err := f.check(largest.size)
		if err == nil {
			err = requireFired(f, i, in.plans)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// requireFired says why a fault, which has that index in the plans, has fired in none of them, or returns nil.
func requireFired(f Fault, index int, plans []*faultPlan) error {
	if f.Optional {
		return nil
	}
	var reasons []string
	for _, plan := range plans {
		if !f.appliesTo(plan.rank) {
			continue
		}
		progress, calls := plan.status(index)
		reason := fmt.Sprintf("rank %d has called Exchange %d times", plan.rank, calls)
		switch progress {
		case notPicked: // The number of calls says it all.
		case fired:
			return nil
		case noEffect:
			reason += ", and what the fault struck had already failed or received nothing"
		case notDrawn:
			reason += fmt.Sprintf(", and was spared at a probability of %v", f.Probability)
		}
		reasons = append(reasons, reason)
	}
	if reasons == nil {
		reasons = []string{"the end of that rank has not been wrapped"}
	}
	return fmt.Errorf("%s has never fired: %s", f.describe(), strings.Join(reasons, "; "))
}
