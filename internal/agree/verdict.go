package agree

import (
	"fmt"
	"strings"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/comm/flight"
)

// ErrStalled is wrapped by the failure of a use that lacked ranks, or of a transfer that stood still, for Limits.Timeout.
var ErrStalled = flight.ErrStalled

// verdict returns the error with which a use fails on every rank, or nil. The rank whose fault it is keeps that error whole.
//
// Different steps come before a fault or a mismatch, since ranks that are out of step may well differ in those too.
func (cfg *Config[T]) verdict(d *Decision[T], rank int) error {
	switch t := d.trouble; {
	case t == nil:
		return nil
	case t.closed.Made:
		return backend.Lost(t.closed.Rank, cfg.Left)
	case t.absentees > 0:
		return fmt.Errorf("%w: %q was missing for %v on %s", ErrStalled, ShownName(d.Name), cfg.Timeout, t.absentRanks())
	case t.otherStep.Made:
		return fmt.Errorf("%w: rank %d is at step %d, and rank %d is at step %d",
			collective.ErrMismatch, d.step.Rank, d.step.Value, t.otherStep.Rank, t.otherStep.Value)
	case t.fault.Made && t.fault.Rank == rank && d.Call != nil && d.Call.fault != nil:
		return &collective.RankError{Rank: t.fault.Rank, Err: d.Call.fault}
	case t.fault.Made:
		return &collective.RankError{Rank: t.fault.Rank, Err: backend.DecodeError([]byte(t.fault.Value))}
	default:
		first, other := cfg.Contrast(d.Signature.Value, t.otherSignature.Value)
		return fmt.Errorf("%w: rank %d has %s, and rank %d has %s", collective.ErrMismatch, d.Signature.Rank, first, t.otherSignature.Rank, other)
	}
}

func (t *trouble) absentRanks() string {
	var words []string
	for _, rank := range t.absent {
		words = append(words, fmt.Sprintf("rank %d", rank))
	}
	if more := t.absentees - len(t.absent); more > 0 {
		words = append(words, fmt.Sprintf("%d more", more))
	}
	return strings.Join(words, ", ")
}
