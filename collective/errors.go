package collective

import (
	"errors"

	"github.com/varflow/varflow/collective/backend"
	registry "github.com/varflow/varflow/internal/base/sentinel"
	"github.com/varflow/varflow/internal/comm/flight"
)

// RankError is a failure that began on one rank. It is used as a *RankError.
type RankError = backend.RankError

var (
	// ErrRankLost is wrapped, in a [RankError], by the failure of a call that needs a rank that has closed or died.
	ErrRankLost = backend.ErrRankLost
	// ErrAborted is wrapped by the failure of a call on a group that has been aborted.
	ErrAborted = backend.ErrAborted
	// ErrMismatch is wrapped by the failure of a call on which the ranks disagree.
	ErrMismatch = backend.ErrMismatch
)

var (
	errOverlap = errors.New("collective: the group is busy: it runs one call at a time")
	errClosed  = flight.ErrGroupClosed
	// errInterrupted is what the flight recorder has for a call that never returns.
	errInterrupted = errors.New("the call has panicked, or its goroutine has ended")
)

// RegisterError makes errors.Is hold for sentinel on other ranks, if they register it too. An error from another rank
// otherwise keeps only its text, the context errors and this module's sentinels.
//
// The ranks know a registered sentinel by its text, which may also be that of one of this module's. RegisterError panics
// if it has been given a different sentinel with the same text.
func RegisterError(sentinel error) { registry.Register(sentinel) }

// ReduceOp is a way to combine the ranks' elements.
type ReduceOp = backend.ReduceOp

// The reduce ops. Half floats accumulate in float32 and are rounded once. Average divides the sum by the number of
// ranks; for integers it is the exact sum, truncated toward zero. Other integer results wrap around.
const (
	Sum     = backend.Sum
	Average = backend.Average
	Min     = backend.Min
	Max     = backend.Max
	Product = backend.Product
)
