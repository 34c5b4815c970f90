package backend

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/base/guard"
)

// communicatorOwner makes the calls of one communicator. Each is a pluginCall that starts after the one before has ended,
// so the library never sees two at once, even when nobody waits for them any more.
type communicatorOwner struct {
	device *device.Device // nil for the host
	// communicator is set by the call that opens it, unless that fails.
	communicator Communicator
	// latest is nil until that call has been started.
	latest *pluginCall
}

// pollInterval is how often a call looks for a fault that has dropped its callback.
const pollInterval = 5 * time.Millisecond

func (o *communicatorOwner) startAndWait(ctx context.Context, call Call) error {
	result := make(chan error, 1)
	done := func(err error) {
		select {
		case result <- err:
		default: // It is not the first, and may be on a C thread, which must not be held up.
		}
	}
	if err := o.communicator.Start(ctx, call, done); err != nil {
		return err
	}
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case err := <-result:
			if err != nil {
				return err
			}
			return o.fault()
		case <-ticker.C:
			if err := o.fault(); err != nil {
				return err
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// fault counts the loss of the device too, which another op may have noticed where the library does not.
func (o *communicatorOwner) fault() error {
	if o.device != nil && errors.Is(o.device.Err(), device.ErrLost) {
		return o.device.Err()
	}
	return o.communicator.Err()
}

// abort returns an error if the library may still be at work. o may be nil.
func (o *communicatorOwner) abort(timeout time.Duration) error {
	return o.end("Abort", timeout, func(c Communicator) error {
		c.Abort()
		return nil
	})
}

// close may be called on nil.
func (o *communicatorOwner) close(timeout time.Duration) error {
	return o.end("Close", timeout, Communicator.Close)
}

// end makes the communicator's last call. The timeout may be noTimeout.
func (o *communicatorOwner) end(name string, timeout time.Duration, last func(Communicator) error) error {
	if o == nil || o.latest == nil {
		return nil
	}
	ending := startPluginCall("the library's "+name, func() error {
		<-o.latest.ended
		if o.communicator == nil {
			return nil
		}
		return last(o.communicator)
	})
	var expired <-chan time.Time
	if timeout != noTimeout {
		expired = time.After(timeout)
	}
	select {
	case <-ending.ended:
		return ending.err
	case <-expired:
	}
	stuck := ending
	select {
	case <-o.latest.ended:
	default:
		stuck = o.latest
	}
	return fmt.Errorf("%s has not returned in %v", stuck.name, timeout)
}

// pluginCall is one run of a plugin's code on a goroutine of its own, where it may panic, end that goroutine or hang.
type pluginCall struct {
	name  string
	ended chan struct{}
	err   error // is set before ended is closed, and has the name
}

func startPluginCall(name string, code func() error) *pluginCall {
	c := &pluginCall{name: name, ended: make(chan struct{})}
	go func() {
		defer close(c.ended)
		if err := guarded(code, func(exit error) { c.err = fmt.Errorf("%s %w", name, exit) }); err != nil {
			c.err = fmt.Errorf("%s: %w", name, err)
		}
	}()
	return c
}

// guarded returns a panic as an error. If code ends its goroutine, exiting is called instead.
func guarded(code func() error, exiting func(error)) error {
	panicked, err := guard.Call(code, exiting)
	if panicked {
		return fmt.Errorf("it panicked: %v", err) //nolint:errorlint // the panic's value must not pass for a loss or an abort
	}
	return err
}
