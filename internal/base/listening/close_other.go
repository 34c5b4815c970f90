//go:build !linux

package listening

import "net"

// Close only closes the listener: to shut one down is particular to Linux.
func Close(listener net.Listener) error { return listener.Close() }
