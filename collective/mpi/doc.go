// Package mpi is the back end for clusters. It loads the site's Open MPI or MPICH at run time, and needs no cgo.
// Import it for its effect, since loading a library ties the program to libc:
//
//	import _ "github.com/varflow/varflow/collective/mpi"
//
// It picks the library that matches the launcher. VARFLOW_MPI_LIBRARY names another.
//
// MPI can neither cancel a collective nor survive a lost rank. A call that is stuck for a second for such a reason
// prints the cause, allows five seconds, and ends the job if it is still stuck. Closing the group that Init returned
// closes its splits too, and waits for the other ranks, because it finalizes MPI.
package mpi

import (
	"github.com/varflow/varflow/collective/backend"
)

func init() { backend.Register("mpi", backend.Driver{Open: open, Probe: probe}) }
