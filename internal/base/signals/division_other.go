//go:build darwin || (linux && !amd64)

package signals

// shareDivisionFaults does nothing here. An ARM does not trap when it divides by zero, and a library that needs SIGFPE is
// known only on Linux.
func (*Actions) shareDivisionFaults(*action) {}
