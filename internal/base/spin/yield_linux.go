package spin

import "golang.org/x/sys/unix"

// yieldCore lets another thread have this core, if one is waiting for it.
func yieldCore() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
