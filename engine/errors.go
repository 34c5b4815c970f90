package engine

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/varflow/varflow/internal/base/sentinel"
)

var (
	// ErrClosed is the failure of an op that a closed engine refuses or never starts.
	ErrClosed = sentinel.New("engine.ErrClosed", "engine is closed")
	// ErrFreed is the failure of a push or a wait that names a variable after [Engine.Free].
	ErrFreed = sentinel.New("engine.ErrFreed", "used after Free")
	// ErrDeadlock is returned by a wait inside an op that could end only after that op.
	ErrDeadlock = sentinel.New("engine.ErrDeadlock", "deadlock: an op waits for its own end")
	// ErrTooManyWaits is returned by a wait inside an op of a pool with LockThread, if the process has 4,096 threads
	// that stand in for such workers already.
	ErrTooManyWaits = sentinel.New("engine.ErrTooManyWaits", "too many waits inside ops")
)

var (
	errNoBody      = errors.New("the op has neither Run nor Async")
	errTwoBodies   = errors.New("the op has both Run and Async")
	errNilContext  = errors.New("nil context")
	errNilVariable = errors.New("nil variable")
	errForeign     = errors.New("belongs to another open engine")
	errDropped     = errors.New("done was dropped without being called")
)

// contextError wraps both the error of a context that has ended and its cause.
func contextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// identical is a == b for errors that may not be comparable.
func identical(a, b error) bool {
	return reflect.ValueOf(a).Comparable() && a == b //nolint:errorlint // a wrapper is a different error here
}

// join is errors.Join that leaves a single error unwrapped.
func join(errs []error) error {
	if len(errs) == 1 {
		return errs[0]
	}
	return errors.Join(errs...)
}
