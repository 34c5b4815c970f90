// Package mpi is the back end for clusters. It loads the site's MPI at run time, and needs no cgo. That may be Open MPI,
// MPICH or one of its derivatives, or a library with the standard ABI of MPI 5.
// Import it for its effect, since loading a library ties the program to libc:
//
//	import _ "github.com/varflow/varflow/collective/mpi"
//
// It picks the library that matches the launcher. VARFLOW_MPI_LIBRARY names another.
//
// It turns MPI's caches of RDMA registrations off, because they do not see Go release memory, and could then corrupt a
// transfer. VARFLOW_MPI_KEEP_CACHES=1 leaves them as the site has set them. The program keeps all its signals.
//
// MPI can neither cancel a collective nor survive a lost rank. A call that is stuck for a second for such a reason
// prints the cause, allows five seconds, and ends the job if it is still stuck. Closing the group that Init returned
// closes its splits too, and waits for the other ranks, because it finalizes MPI. Once all have closed, it waits
// for MPI only as long as the job's PeerTimeout.
package mpi

import (
	"github.com/varflow/varflow/collective/backend"
)

func init() { backend.Register("mpi", backend.Driver{Open: open, Probe: probe}) }
