//go:build linux || darwin

package mpi

import (
	"os/signal"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
	"github.com/sourcegraph/conc"
)

// MPI's libraries take signals for themselves. UCX and PSM install handlers when they load, MPICH takes SIGUSR1 when it
// starts, and some put back what they found when they finalize. A program then misses its signals, and a fault in Go
// code is a crash in place of a panic. Such a handler also runs on the small stack of whichever goroutine it interrupts.
// MPI works without these handlers, so all of them are removed.

const (
	// lastSignal is the highest on Linux. The C library refuses the numbers that a system lacks, which does no harm.
	lastSignal = 64
	// signalCheckPeriod is how long a library may hold a signal. A check takes a few microseconds for each signal.
	signalCheckPeriod = 2 * time.Millisecond
	// ignoreSignal is SIG_IGN.
	ignoreSignal = 1
)

// signalAction is larger than struct sigaction.
type signalAction struct {
	handler uintptr
	rest    [62]uint32
}

// flags returns sa_flags, which follows a mask of 4 bytes on macOS and of 128 on Linux.
func (a *signalAction) flags() uint32 {
	if runtime.GOOS == "darwin" {
		return a.rest[1]
	}
	return a.rest[32]
}

// keepingSignals runs fn, and undoes what it does to signals. It does so while fn runs too, because starting and
// finalizing wait for other ranks, which may take minutes.
func (c *libc) keepingSignals(fn func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	restoreThread := c.saveThreadSignals()
	defer restoreThread()

	actions := c.saveActions()
	done := make(chan struct{})
	var watcher conc.WaitGroup
	watcher.Go(func() { actions.keepUntil(done) })
	defer watcher.Wait()
	defer close(done)
	return fn()
}

// saveThreadSignals returns a function that puts back the calling thread's signal mask and signal stack.
func (c *libc) saveThreadSignals() (restore func()) {
	setMask := uintptr(2) // SIG_SETMASK
	if runtime.GOOS == "darwin" {
		setMask = 3
	}
	mask, stack := new([16]uint64), new([4]uintptr) // as large as sigset_t and stack_t
	purego.SyscallN(c.sigmask, setMask, 0, uintptr(unsafe.Pointer(mask)))
	purego.SyscallN(c.sigaltstack, 0, uintptr(unsafe.Pointer(stack)))
	return func() {
		purego.SyscallN(c.sigaltstack, uintptr(unsafe.Pointer(stack)), 0)
		purego.SyscallN(c.sigmask, setMask, uintptr(unsafe.Pointer(mask)), 0)
	}
}

// savedActions is what the program wants done with each signal.
type savedActions struct {
	libc     *libc
	bySignal [lastSignal + 1]signalAction
	// goAction is the one action that Go's runtime installs for all the signals that it handles.
	goAction signalAction
	// current is kept here so that a check allocates no memory for it.
	current signalAction
}

func (c *libc) saveActions() *savedActions {
	s := &savedActions{libc: c}
	for number := 1; number <= lastSignal; number++ {
		purego.SyscallN(c.sigaction, uintptr(number), 0, uintptr(unsafe.Pointer(&s.bySignal[number])))
	}
	s.goAction = s.bySignal[syscall.SIGSEGV]
	return s
}

func (s *savedActions) keepUntil(done <-chan struct{}) {
	ticker := time.NewTicker(signalCheckPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			s.restore()
		case <-done:
			s.restore()
			return
		}
	}
}

// restore puts back each action that has changed, unless the program has changed it itself through package signal.
func (s *savedActions) restore() {
	for number := 1; number <= lastSignal; number++ {
		result, _, _ := purego.SyscallN(s.libc.sigaction, uintptr(number), 0, uintptr(unsafe.Pointer(&s.current)))
		if int32(result) != 0 {
			continue
		}
		wanted := &s.bySignal[number]
		switch {
		case s.current.handler == s.goAction.handler:
			*wanted = s.goAction
		case s.current.handler == ignoreSignal && signal.Ignored(syscall.Signal(number)):
			*wanted = s.current
		}
		if s.current.handler != wanted.handler || s.current.flags() != wanted.flags() {
			purego.SyscallN(s.libc.sigaction, uintptr(number), uintptr(unsafe.Pointer(wanted)), 0)
		}
	}
}
