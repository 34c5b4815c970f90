package testutil

import (
	"fmt"
	"time"

	"github.com/varflow/varflow/internal/base/sentinel"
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

var faultKindNames = map[FaultKind]string{Delay: "Delay", Fail: "Fail", Hang: "Hang", Corrupt: "Corrupt", Cut: "Cut"}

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
	// Optional says that the fault need not fire, as in a sweep that goes past the last call. It must still be possible.
	Optional bool
}

func (f Fault) appliesTo(rank int) bool { return f.Rank == rank || f.Rank == AllRanks }

// describe gives enough to find the fault in the test.
func (f Fault) describe() string {
	kind, known := faultKindNames[f.Kind]
	if !known {
		kind = fmt.Sprint("kind ", int(f.Kind))
	}
	call, rank := fmt.Sprint("call ", f.Call), fmt.Sprint("rank ", f.Rank)
	if f.Call == 0 {
		call = "every call"
	}
	if f.Rank == AllRanks {
		rank = "all ranks"
	}
	return fmt.Sprintf("the fault %s at %s of %s", kind, call, rank)
}

// check says why the fault makes no sense in a group of that size, or returns nil.
func (f Fault) check(size int) error {
	var reason string
	switch _, known := faultKindNames[f.Kind]; {
	case !known:
		reason = "there is no such kind"
	case f.Rank < AllRanks || f.Rank >= size:
		reason = fmt.Sprintf("the ranks are 0 to %d", size-1)
	case f.Call < 0:
		reason = "calls count from 1, and 0 picks every one"
	case !(0 <= f.Probability && f.Probability <= 1): // This is true of a NaN too.
		reason = fmt.Sprintf("its Probability is %v, and not from 0 to 1", f.Probability)
	case f.Kind == Delay && f.Delay <= 0:
		reason = fmt.Sprintf("its Delay is %v, and a fault that sets no Kind is a delay", f.Delay)
	default:
		return nil
	}
	return fmt.Errorf("%s is invalid: %s", f.describe(), reason)
}
