package guard

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/sourcegraph/conc/panics"
)

// ErrGoexit is wrapped by the error of a function that called runtime.Goexit.
var ErrGoexit = errors.New("called runtime.Goexit")

// Call runs fn and returns its error. If fn panics, the error holds the value and the stack, and panicked is true.
//
// Nothing can stop runtime.Goexit, so then Call does not return: it calls exiting as the goroutine unwinds.
func Call(fn func() error, exiting func(err error)) (panicked bool, err error) {
	returned := false
	defer func() {
		if !returned {
			exiting(fmt.Errorf("%w\n%s", ErrGoexit, debug.Stack()))
		}
	}()
	panicked = true
	func() {
		defer func() {
			if panicked {
				recovered := panics.NewRecovered(1, recover())
				err = recovered.AsError()
			}
		}()
		err = fn()
		panicked = false
	}()
	returned = true
	return panicked, err
}
