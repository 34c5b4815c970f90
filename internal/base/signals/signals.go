//go:build linux || darwin

package signals

import (
	"fmt"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
	"github.com/sourcegraph/conc"
)

const (
	// lastSignal is the highest on Linux. The C library refuses the numbers that a system lacks, which does no harm.
	lastSignal = 64
	// checkPeriod is how long a library may hold a signal. A check takes a few microseconds for each signal.
	checkPeriod = 2 * time.Millisecond
	// ignoreSignal is SIG_IGN.
	ignoreSignal = 1
)

// libc is the functions of the C library that deal with signals.
type libc struct{ sigaction, sigaltstack, sigmask uintptr }

var loadLibc = sync.OnceValues(func() (*libc, error) {
	c := &libc{}
	for name, address := range map[string]*uintptr{"sigaction": &c.sigaction, "sigaltstack": &c.sigaltstack, "pthread_sigmask": &c.sigmask} {
		var err error
		*address, err = purego.Dlsym(purego.RTLD_DEFAULT, name)
		if err != nil {
			return nil, fmt.Errorf("the C library lacks %s: %w", name, err)
		}
	}
	return c, nil
})

// action is larger than struct sigaction.
type action struct {
	handler uintptr
	rest    [62]uint32
}

// flags returns sa_flags, which follows a mask of 4 bytes on macOS and of 128 on Linux.
func (a *action) flags() uint32 {
	if runtime.GOOS == "darwin" {
		return a.rest[1]
	}
	return a.rest[32]
}

func (a *action) equals(b *action) bool {
	const restorer = 0x4000000 // The C library adds this flag to whatever it installs.
	return a.handler == b.handler && a.flags()|restorer == b.flags()|restorer
}

// Calls of Keep that overlap share what the first has saved, since a later one might find a library's handler in place.
var (
	keptMu  sync.Mutex
	kept    *Actions
	keepers int
)

// Keep runs fn, and undoes what it does to signals. It does so while fn runs too, because fn may take minutes, as when
// it waits for other ranks.
func Keep(fn func() error) error {
	c, err := loadLibc()
	if err != nil {
		return err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	restoreThread := c.saveThread()
	defer restoreThread()

	c.beginKeeping()
	defer endKeeping()
	done := make(chan struct{})
	var watcher conc.WaitGroup
	watcher.Go(func() { restoreUntil(done) })
	defer watcher.Wait()
	defer close(done)
	return fn()
}

// KeepForKernels is [Keep] for a library that may run kernels on threads of its own. Its handler for a division by zero goes
// on serving those threads.
func KeepForKernels(fn func() error) error {
	return Keep(func() error {
		keptMu.Lock()
		kept.sharesDivisionFaults = true
		keptMu.Unlock()
		return fn()
	})
}

func (c *libc) beginKeeping() {
	keptMu.Lock()
	defer keptMu.Unlock()
	if keepers == 0 {
		kept = c.save()
	}
	keepers++
}

func endKeeping() {
	keptMu.Lock()
	defer keptMu.Unlock()
	kept.restore()
	keepers--
}

func restoreUntil(done <-chan struct{}) {
	ticker := time.NewTicker(checkPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			keptMu.Lock()
			kept.restore()
			keptMu.Unlock()
		case <-done:
			return
		}
	}
}

// saveThread returns a function that puts back the calling thread's signal mask and signal stack.
func (c *libc) saveThread() (restore func()) {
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

// Actions is what the program wants done with each signal.
type Actions struct {
	libc     *libc
	bySignal [lastSignal + 1]action
	// goAction is the one action that Go's runtime installs for all the signals that it handles.
	goAction action
	// current is kept here so that a check allocates no memory for it.
	current action

	sharesDivisionFaults bool
}

// Save returns the actions of the moment.
func Save() (*Actions, error) {
	c, err := loadLibc()
	if err != nil {
		return nil, err
	}
	return c.save(), nil
}

func (c *libc) save() *Actions {
	s := &Actions{libc: c}
	for number := 1; number <= lastSignal; number++ {
		purego.SyscallN(c.sigaction, uintptr(number), 0, uintptr(unsafe.Pointer(&s.bySignal[number])))
	}
	s.goAction = s.bySignal[syscall.SIGSEGV]
	return s
}

// Changed returns the signals whose actions are no longer these.
func (s *Actions) Changed() []syscall.Signal {
	var changed []syscall.Signal
	now := s.libc.save()
	for number := range s.bySignal {
		if !s.bySignal[number].equals(&now.bySignal[number]) {
			changed = append(changed, syscall.Signal(number))
		}
	}
	return changed
}

// restore puts back each action that has changed, unless the program has changed it itself through package signal.
func (s *Actions) restore() {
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
		if !s.current.equals(wanted) {
			s.putBack(syscall.Signal(number), wanted)
		}
	}
}

func (s *Actions) putBack(number syscall.Signal, wanted *action) {
	// The library may have installed another action since the check, so the call also says which one it has removed.
	purego.SyscallN(s.libc.sigaction, uintptr(number), uintptr(unsafe.Pointer(wanted)), uintptr(unsafe.Pointer(&s.current)))
	if number == syscall.SIGFPE && s.sharesDivisionFaults {
		s.shareDivisionFaults(&s.current)
	}
}
