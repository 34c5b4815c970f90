package backend

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"
)

// Job is what a back end is told in order to start.
type Job struct {
	Rank, Size int

	// Swap gives this rank's bytes to all ranks, and returns every rank's, in rank order. All ranks call it equally
	// often, and only until the factory returns. It is for start-up data such as addresses, up to [MaxSwapBytes] each,
	// and is encrypted only if TLS is set.
	Swap func(ctx context.Context, mine []byte) ([][]byte, error)

	// RankOrder asks for no native reduction that adds in another order.
	RankOrder bool
	Network
}

// MaxSwapBytes bounds what one rank gives to Job.Swap.
const MaxSwapBytes = 64 << 10

// Network has the settings of a back end that uses sockets. They hold for a group's splits too.
type Network struct {
	// Host is the address at which the other ranks can reach this one. "" means loopback.
	Host string
	// ID tells jobs apart, and Secret proves that a peer belongs to this one. Secret must never be sent.
	ID, Secret string
	// TLS asks for encryption.
	TLS bool
	// PeerTimeout is how long a rank may be silent before it counts as dead. 0 means [DefaultPeerTimeout],
	// except to package shm, for which it means no limit.
	PeerTimeout time.Duration
}

// DefaultPeerTimeout outlasts a pause for swapping or a short stop, and still ends a broken job soon.
const DefaultPeerTimeout = 30 * time.Second

// Factory opens one rank's end of a group. All ranks call it together. ctx bounds the start, not the group's life.
type Factory func(ctx context.Context, job Job) (Backend, error)

// Driver is a back end that can be opened by name.
type Driver struct {
	Open Factory
	// Probe, if set, says why the back end cannot be used on this machine, or returns nil. It needs no peers.
	Probe func() error
}

var (
	driversMu sync.Mutex
	drivers   = map[string]Driver{}
)

// Register makes a driver known to collective.Init, usually from the init function of its package.
// It panics if the name is empty or taken, or if Open is nil.
func Register(name string, d Driver) {
	driversMu.Lock()
	defer driversMu.Unlock()
	if _, taken := drivers[name]; taken || name == "" || d.Open == nil {
		panic(fmt.Sprintf("backend: cannot register %q: it needs a new name and an Open function", name))
	}
	drivers[name] = d
}

// Drivers returns the registered drivers by name.
func Drivers() map[string]Driver {
	driversMu.Lock()
	defer driversMu.Unlock()
	return maps.Clone(drivers)
}
