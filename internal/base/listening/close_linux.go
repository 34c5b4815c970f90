package listening

import (
	"net"
	"syscall"
)

// Close shuts a TCP listener down, and closes any listener. An Accept under way may fail with another error than
// [net.ErrClosed].
func Close(listener net.Listener) error {
	if tcp, ok := listener.(*net.TCPListener); ok {
		// These fail only if the listener has been closed, which Close reports.
		if socket, err := tcp.SyscallConn(); err == nil {
			_ = socket.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RD) })
		}
	}
	return listener.Close()
}
