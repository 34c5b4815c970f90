//go:build linux || darwin

package mpi

import (
	"context"
	"unsafe"

	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/tensor"
)

// oneHostBytes is the size from which, on one host, the shared all-reduce over MPI's sends is faster than MPI's own, since it
// adds each piece while that is in the cache. Across hosts MPI's own is used, because it knows the network.
const oneHostBytes = 64 << 10

// onOneHost is called by all ranks together. The first call compares their hosts' names.
func (g *group) onOneHost(ctx context.Context) (bool, error) {
	if g.oneHost != nil {
		return *g.oneHost, nil
	}
	host := int64(launcher.HostID())
	// The greatest of the complements gives the least of the ids.
	greatest := &[2]int64{host, ^host}
	err := g.collective(ctx, func() error {
		return g.call(g.allreduce, g.inPlace, uintptr(unsafe.Pointer(greatest)), 2, g.types[tensor.I64], g.max, g.comm)
	})
	if err != nil {
		return false, err
	}
	g.oneHost = new(greatest[0] == ^greatest[1])
	return *g.oneHost, nil
}
