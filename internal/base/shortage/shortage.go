package shortage

import (
	"errors"
	"fmt"
	"syscall"
)

var resources = map[syscall.Errno]string{
	syscall.EMFILE:       "out of file descriptors (raise ulimit -n)",
	syscall.ETOOMANYREFS: "out of file descriptors in transit (raise ulimit -n)",
	syscall.ENFILE:       "the host is out of file descriptors",
	syscall.ENOMEM:       "out of memory",
	syscall.ENOSPC:       "out of memory, or at another limit of the kernel",
	syscall.ENOBUFS:      "out of memory for sockets",
}

func resource(err error) string {
	errno, _ := errors.AsType[syscall.Errno](err)
	return resources[errno]
}

// Is tells whether err comes from a shortage on this host.
func Is(err error) bool { return resource(err) != "" }

// Explain puts the resource that has run out in front of err. It returns any other error as it is.
func Explain(err error) error {
	if !Is(err) {
		return err
	}
	return fmt.Errorf("%s: %w", resource(err), err)
}
