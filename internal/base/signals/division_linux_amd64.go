package signals

import (
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/ebitengine/purego"
)

// An x86 traps when an integer is divided by zero. OpenCL says that a kernel goes on with some value, so an implementation
// on the CPU handles SIGFPE by skipping the instruction. Go's handler would end the process instead, and the library's is
// not fit to run on a goroutine's stack. So the one in division_linux_amd64.s passes the signal to that of the thread.

var (
	// routeDivisionFault is the address of that handler.
	routeDivisionFault uintptr
	// It jumps to one of these.
	goHandler, libraryHandler uintptr
)

// shareDivisionFaults lets the action for SIGFPE that has just been removed go on serving the threads that are not Go's.
func (s *Actions) shareDivisionFaults(removed *action) {
	// A handler that is not given the thread's registers cannot resume it, and only reports a crash.
	const takesRegisters = 4 // SA_SIGINFO
	if removed.flags()&takesRegisters == 0 || removed.handler <= ignoreSignal || removed.handler == routeDivisionFault {
		return
	}
	atomic.StoreUintptr(&goHandler, s.goAction.handler)
	atomic.StoreUintptr(&libraryHandler, removed.handler)
	wanted := &s.bySignal[syscall.SIGFPE]
	*wanted = s.goAction
	wanted.handler = routeDivisionFault
	purego.SyscallN(s.libc.sigaction, uintptr(syscall.SIGFPE), uintptr(unsafe.Pointer(wanted)), 0)
}
