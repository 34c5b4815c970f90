package horovod

import (
	"errors"
	"fmt"
	"strings"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/horovod/internal/match"
	"github.com/varflow/varflow/internal/sentinel"
	"github.com/varflow/varflow/ops"
)

var (
	// ErrStalled is wrapped by the failure of a use that lacked ranks for Config.StallTimeout.
	ErrStalled = sentinel.New("horovod.ErrStalled", "stalled")
	// ErrClosed is the failure of a call made after [Session.Close].
	ErrClosed = sentinel.New("horovod.ErrClosed", "horovod session is closed")
	// ErrNotFinite is wrapped by the failure of an [Optimizer]'s step whose gradient has a NaN or an infinity.
	ErrNotFinite = sentinel.New("horovod.ErrNotFinite", "not finite")
)

var errLeft = errors.New("it closed its horovod session")

// verdict returns the error with which a use fails on every rank, or nil. own is this rank's call.
func (s *Session) verdict(d *match.Decision, own *call) error {
	switch {
	case d.Closed.Text != "":
		return backend.Lost(d.Closed.Rank, errLeft)
	case d.Absentees > 0:
		return s.stalled(&d.Part)
	case d.Fault.Text != "" && d.Fault.Rank == s.Rank() && own.fault != nil:
		return &collective.RankError{Rank: d.Fault.Rank, Err: own.fault}
	case d.Fault.Text != "":
		return &collective.RankError{Rank: d.Fault.Rank, Err: backend.DecodeError([]byte(d.Fault.Text))}
	case d.Other.Text != "":
		first, other := contrast(d.Call.Text, d.Other.Text)
		return fmt.Errorf("%w: rank %d has %s, and rank %d has %s", collective.ErrMismatch, d.Call.Rank, first, d.Other.Rank, other)
	}
	return nil
}

func (s *Session) stalled(p *match.Part) error {
	var ranks []string
	for _, r := range p.AbsentRanks() {
		ranks = append(ranks, fmt.Sprintf("rank %d", r))
	}
	if more := p.Absentees - len(ranks); more > 0 {
		ranks = append(ranks, fmt.Sprintf("%d more", more))
	}
	return fmt.Errorf("%w: %q was missing for %v on %s", ErrStalled, shownName(p.Name), s.cfg.StallTimeout, strings.Join(ranks, ", "))
}

// errRelayed marks a fault that is itself the failure of an earlier collective.
var errRelayed = sentinel.New("horovod.errRelayed", "relayed by a collective")

type relayed struct{ error }

func (r relayed) Unwrap() []error { return []error{r.error, errRelayed} }

// asFault returns the error to contribute for a failed input. Along a chain of collectives it names the first and the
// latest, and so does not grow.
func asFault(input error) error {
	earlier := failedCollective(input)
	switch {
	case earlier == nil:
		return input
	case errors.Is(earlier.Err, errRelayed):
		return earlier.Err
	}
	return relayed{input}
}

// failedCollective returns the fault behind input, if that is the failure of a collective or of an optimizer's update.
func failedCollective(input error) (fault *collective.RankError) {
	if failure, ok := input.(*ops.Error); ok { //nolint:errorlint // as the engine made it
		switch err := failure.Err.(type) { //nolint:errorlint // as this package made it
		case *collective.RankError:
			fault = err
		case *updateError:
			fault, _ = errors.AsType[*collective.RankError](err)
		}
	}
	return fault
}
