package driverkit

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"go.uber.org/goleak"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/base/guard"
)

// run is one run of a case. The first failure ends the run, and the goroutine that has found it.
type run struct {
	Config
	accelerator device.Accelerator
	// closeAccelerator is replaced once a device has taken the accelerator over.
	closeAccelerator func() error
	// lost says that the case has lost the device, so that closing anything may fail.
	lost bool

	failOnce sync.Once
	failure  error
	failed   chan struct{}

	mu       sync.Mutex
	cleanups []func()
	hookEnds []func()
}

// Run returns the first breach of the contract that the case finds. It calls open on the caller's goroutine.
//
// After a breach it frees nothing, because work may still be under way, which would then crash the test.
func (c Case) Run(open func() device.Accelerator, config Config) error {
	running := goleak.IgnoreCurrent()
	r := &run{Config: config, accelerator: open(), failed: make(chan struct{})}
	if r.accelerator == nil {
		return errors.New("the suite's Open has returned nil")
	}
	r.closeAccelerator = r.accelerator.Close
	done := make(chan struct{})
	go r.catch(func() {
		c.body(r)
		r.cleanUp()
		close(done)
	})
	select {
	case <-done:
		if err := goleak.Find(running); err != nil {
			return errors.Join(errors.New("goroutines are left after Close"), err)
		}
		return nil
	case <-r.failed:
	case <-time.After(config.Watchdog):
		stacks := make([]byte, 1<<20)
		r.fail(fmt.Errorf("a call has not returned in %v:\n%s", config.Watchdog, stacks[:runtime.Stack(stacks, true)]))
	}
	r.endHooks()
	return r.failure
}

// catch makes a panic or an exit of f the run's failure, unless that has one.
func (r *run) catch(f func()) {
	if _, err := guard.Call(func() error { f(); return nil }, r.fail); err != nil {
		r.fail(err)
	}
}

func (r *run) fail(failure error) {
	r.failOnce.Do(func() {
		r.failure = failure
		close(r.failed)
	})
}

// require does not return unless ok.
func (r *run) require(ok bool, format string, args ...any) {
	if !ok {
		r.fail(fmt.Errorf(format, args...))
		runtime.Goexit()
	}
}

// must does not return if something has failed.
func (r *run) must(what string, err error) { r.require(err == nil, "%s: %w", what, err) }

// background runs f in a goroutine. The function that it returns waits for that, and does not return after a failure.
func (r *run) background(f func()) (wait func()) {
	done := make(chan struct{})
	go r.catch(func() {
		f()
		close(done)
	})
	return func() {
		select {
		case <-done:
		case <-r.failed:
			runtime.Goexit()
		}
	}
}

// together runs f(0) to f(n-1) at once, and waits for all.
func (r *run) together(n int, f func(i int)) {
	var waits []func()
	for i := range n {
		waits = append(waits, r.background(func() { f(i) }))
	}
	for _, wait := range waits {
		wait()
	}
}

func (r *run) atEnd(cleanup func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cleanups = append(r.cleanups, cleanup)
}

func (r *run) cleanUp() {
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
	r.closed("the accelerator", r.closeAccelerator())
}

func (r *run) closed(what string, err error) {
	r.require(err == nil || r.lost, "closing %s: %w", what, err)
}

// add calls a hook. Its work is ended after a failure too, so that it does not hold the device up for the next case.
func (r *run) add(hook Hook, s device.Stream) (end func()) {
	end = sync.OnceFunc(hook(r.accelerator, s))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hookEnds = append(r.hookEnds, end)
	return end
}

func (r *run) endHooks() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, end := range r.hookEnds {
		go r.catch(end)
	}
}

// settle gives a driver the time to do something wrong, or a fault the time to happen. No event can say that nothing will.
func settle() { time.Sleep(20 * time.Millisecond) }
