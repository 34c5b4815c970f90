package flight

import (
	"errors"
	"fmt"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/printable"
	"github.com/varflow/varflow/internal/base/sentinel"
)

// These errors belong to packages that import this one. They are made here because they decide what is written.
var (
	// ErrStalled is agree.ErrStalled.
	ErrStalled = sentinel.New("agree.ErrStalled", "stalled")
	// ErrGroupClosed is why a rank is lost that has closed its group in good order.
	ErrGroupClosed = sentinel.New("collective.errClosed", "it closed its group")
)

// Cause is a kind of trouble: why a record was written, or why a call has failed.
type Cause string

// The causes.
const (
	StallWarning Cause = "stall warning"
	Stall        Cause = "stall"
	Abort        Cause = "abort"
	Loss         Cause = "loss"
	Mismatch     Cause = "mismatch"
	Failure      Cause = "failure"
)

// EndsAWait tells whether a call that fails so was still waiting for some rank.
func (c Cause) EndsAWait() bool { return c == Stall || c == Abort || c == Loss }

// CauseOf calls the methods of a user's error, and so must not run under a protocol's lock.
func CauseOf(err error) Cause {
	switch blame := backend.BlameOf(err); {
	case errors.Is(err, ErrStalled):
		return Stall
	case blame.Aborted:
		return Abort
	case blame.Lost:
		return Loss
	case errors.Is(err, backend.ErrMismatch):
		return Mismatch
	}
	return Failure
}

// maxErrorBytes bounds the text of an error, which a thousand entries may share, and which may hold a stack.
const maxErrorBytes = 1000

func textOf(err error) string {
	return printable.Shorten(fmt.Sprint(err), maxErrorBytes) // Sprint survives a method that panics.
}

// SetError gives an entry the text and the cause of an error, if that is not nil.
func (e *Entry) SetError(err error) {
	if err != nil {
		e.Cause, e.Error = CauseOf(err), textOf(err)
	}
}
