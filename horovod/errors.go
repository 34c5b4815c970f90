package horovod

import (
	"errors"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/sentinel"
	"github.com/varflow/varflow/ops"
)

var (
	// ErrStalled is wrapped by the failure of a use that lacked ranks, or whose transfer stood still, for Config.StallTimeout.
	ErrStalled = agree.ErrStalled
	// ErrClosed is the failure of a call made after [Session.Close].
	ErrClosed = sentinel.New("horovod.ErrClosed", "horovod session is closed")
	// ErrNotFinite is wrapped by the failure of an [Optimizer]'s step whose gradient has a NaN or an infinity.
	ErrNotFinite = sentinel.New("horovod.ErrNotFinite", "not finite")
)

var errLeft = errors.New("it closed its horovod session")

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
