package device

import "github.com/varflow/varflow/internal/base/sentinel"

// These errors can be told on other ranks too.
var (
	// ErrOutOfMemory is wrapped by the failure of an op that needs memory for which there is no room. The device stays usable.
	ErrOutOfMemory = sentinel.New("device.ErrOutOfMemory", "out of memory")
	// ErrLost is wrapped by a fault that outlasts its op. The device's pending and later ops then fail with that fault.
	ErrLost = sentinel.New("device.ErrLost", "device lost")
	// ErrClosed is wrapped by the failure of work on a device that has been closed.
	ErrClosed = sentinel.New("device.ErrClosed", "device closed")
)
