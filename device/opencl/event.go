package opencl

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/varflow/varflow/device"
)

// command is one that has been enqueued. Whoever has it holds a reference to its event.
type command struct {
	name  string
	event Event
}

// await waits until a command has ended, and releases it.
func (a *accelerator) await(c command) error {
	l := a.cl
	waitErr := l.waitForEvents.call(1, uintptr(unsafe.Pointer(new(c.event))))
	if waitErr == nil {
		l.releaseEvent.drop(uintptr(c.event))
		return nil
	}
	a.keepFailed(c.event)
	code, err := query[status](&l.getEventInfo, uintptr(c.event), clEventCommandExecutionStatus)
	if err != nil || code >= clSuccess {
		return fmt.Errorf("%s: %w", c.name, waitErr)
	}
	// A failed command's status may be any negative number. pocl's is always -1, whose name would mislead.
	if code == -1 {
		return fmt.Errorf("%s has failed on the device, with the status -1: %w", c.name, waitErr)
	}
	return fmt.Errorf("%s has failed on the device: %w", c.name, code)
}

// keepFailed leaves the release of a failed command's event to Close. pocl wakes those who wait for such an event while it
// still uses that, and holds no reference of its own, so an earlier release may crash it.
//
// Nothing tells when it has finished, and one failure can take any number of queued commands with it, so no bound on the
// count would be safe. Other implementations are not known to differ. Work that succeeds adds nothing here.
func (a *accelerator) keepFailed(e Event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.failed = append(a.failed, e)
}

// event implements device.Event. It is the commands between two calls of Record.
type event struct {
	accelerator *accelerator
	previous    *event
	commands    []command
	recordErr   error

	once sync.Once
	err  error
}

// Wait may run twice, since that of the next event calls it too.
func (e *event) Wait() error {
	e.once.Do(func() {
		e.err = e.wait()
		e.previous, e.commands = nil, nil
	})
	return e.err
}

// wait waits for every command, because one that fails may do so before those ahead of it have ended.
func (e *event) wait() error {
	var first error
	// The last is the only one that usually blocks, so the thread is woken once.
	for _, c := range slices.Backward(e.commands) {
		if err := e.accelerator.await(c); err != nil {
			first = err
		}
	}
	var earlier error
	if e.previous != nil {
		earlier = e.previous.Wait()
	}
	if first == nil {
		return e.recordErr
	}
	if earlier != nil && !errors.Is(earlier, device.ErrLost) {
		first = fmt.Errorf("%w, perhaps only because it was queued behind work that has failed", first)
	}
	return e.accelerator.fault(first)
}
