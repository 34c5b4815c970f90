//go:build unix

package supervise

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

var signalKinds = map[os.Signal]signalKind{
	syscall.SIGINT:  stopSignal,
	syscall.SIGTERM: stopSignal,
	syscall.SIGHUP:  stopSignal,
	syscall.SIGQUIT: stopSignal,
	syscall.SIGUSR1: warningSignal,
	syscall.SIGUSR2: warningSignal,
	syscall.SIGTSTP: suspendSignal,
	syscall.SIGCONT: resumeSignal,
	syscall.SIGPIPE: harmlessSignal, // the write then fails, and tells which output was closed
}

// hasJobControl tells whether a shell could resume the launcher. None can if it is in the first group of its session, as
// under ssh -t or in a container. The system then drops a Ctrl-Z that is not caught.
func hasJobControl() bool {
	session, err := unix.Getsid(0)
	return err == nil && session != syscall.Getpgrp()
}

// suspendLauncher uses SIGSTOP, since Go cannot give SIGTSTP its default action back.
func suspendLauncher() { _ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) }

func isClosedPipe(err error) bool {
	return errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET)
}
