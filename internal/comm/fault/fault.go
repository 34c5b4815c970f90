package fault

import (
	"errors"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/sentinel"
	"github.com/varflow/varflow/ops"
)

// errRelayed marks a fault that is itself the failure of an earlier collective.
var errRelayed = sentinel.New("fault.errRelayed", "relayed by a collective")

type relayed struct{ error }

func (r relayed) Unwrap() []error { return []error{r.error, errRelayed} }

// Gathering is an error that holds the failures of several collectives, as that of an optimizer's update does.
type Gathering interface {
	error
	GathersCollectives()
}

// OfInput returns the fault for a failed input, or nil for nil. Along a chain of collectives it names the first and the
// latest, and so does not grow.
func OfInput(input error) error {
	earlier := failedCollective(input)
	switch {
	case earlier == nil:
		return input
	case errors.Is(earlier.Err, errRelayed):
		return earlier.Err
	}
	return relayed{input}
}

// failedCollective returns the fault behind input, if that is the failure of a collective or a Gathering.
func failedCollective(input error) (fault *backend.RankError) {
	if failure, ok := input.(*ops.Error); ok { //nolint:errorlint // as the engine made it
		switch err := failure.Err.(type) { //nolint:errorlint // as this module made it
		case *backend.RankError:
			fault = err
		case Gathering:
			fault, _ = errors.AsType[*backend.RankError](err)
		}
	}
	return fault
}
