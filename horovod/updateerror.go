package horovod

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/ops"
)

// updateError is the failure of an update. It gives each cause once, however many gradients that has hit.
type updateError struct {
	gradients int // of the update, failed or not
	causes    []*updateCause
	byKey     map[causeKey]*updateCause
	// wrapped has every distinct error, also those that the text leaves out. The engine takes the failures inside an error
	// that a wait returns as returned too, and WaitAll would otherwise report them again.
	wrapped []error
	faults  map[error]bool // the failures behind wrapped
}

// GathersCollectives implements fault.Gathering.
func (*updateError) GathersCollectives() {}

func newUpdateError(gradients int) *updateError {
	return &updateError{gradients: gradients, byKey: map[causeKey]*updateCause{}, faults: map[error]bool{}}
}

type updateCause struct {
	example   error
	gradients int
}

// causeKey is equal for errors with one cause.
type causeKey struct {
	blame    backend.Blame
	sentinel error
	text     string
}

// listedCauses bounds the length of the text.
const listedCauses = 5

// keyOf groups errors for the reader alone. It goes by the text, unless the error is of a kind that tells one cause in
// different words for each gradient.
func keyOf(err error) causeKey {
	key := causeKey{blame: backend.BlameOf(err)}
	switch {
	case key.blame.Aborted || key.blame.Lost:
	case errors.Is(err, ErrStalled):
		key.sentinel = ErrStalled
	case errors.Is(err, collective.ErrMismatch):
		key.sentinel = collective.ErrMismatch
	default:
		key.text = err.Error()
	}
	return key
}

// add takes the error that an op has found in a gradient, or with no op, the error of the update as a whole.
func (e *updateError) add(op string, err error) {
	key := keyOf(err)
	repeated := e.repeatsFault(err)
	if _, named := err.(*ops.Error); op != "" && !named { //nolint:errorlint // as the engine gives it for an op that it refused
		err = &ops.Error{Op: op, Err: err}
	}
	cause := e.byKey[key]
	if cause == nil {
		cause = &updateCause{example: err}
		e.byKey[key] = cause
		e.causes = append(e.causes, cause)
	}
	if op != "" {
		// A gradient is the better example, except that only the comparison can say which setting differs.
		if cause.gradients == 0 && !errors.Is(err, collective.ErrMismatch) {
			cause.example = err
		}
		cause.gradients++
	}
	if !repeated {
		e.wrapped = append(e.wrapped, err)
	}
}

// repeatsFault tells whether err has the very failure behind it that an earlier error had, as when one op fails all the
// gradients. That failure may be of an earlier update, so wrapping it each time could make errors grow exponentially.
func (e *updateError) repeatsFault(err error) bool {
	if blamed, ok := errors.AsType[*collective.RankError](err); ok {
		err = blamed.Err
	}
	if !reflect.ValueOf(err).Comparable() {
		return false
	}
	repeated := e.faults[err]
	e.faults[err] = true
	return repeated
}

func (e *updateError) Error() string {
	var lines []string
	for _, cause := range e.causes[:min(len(e.causes), listedCauses)] {
		line := cause.example.Error()
		if cause.gradients > 0 {
			line += fmt.Sprintf(" (in %d of %d gradients)", cause.gradients, e.gradients)
		}
		lines = append(lines, line)
	}
	if more := len(e.causes) - listedCauses; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more causes", more))
	}
	return strings.Join(lines, "\n")
}

func (e *updateError) Unwrap() []error { return e.wrapped }
