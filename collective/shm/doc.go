// Package shm is the back end for processes on one Linux host.
//
// Each pair of ranks shares two rings in a memory file that has no name. It is handed over a Unix socket, which has no
// file either, after both ends have checked that the other belongs to the same user. So no other user can open the
// memory, the size of /dev/shm does not matter, and nothing is left behind however the ranks end.
//
// Where the system allows it, a rank reads middling parts of a collective straight from its peer's memory instead.
//
// The socket stays open to wake a rank that sleeps, and its end tells that a rank has died. The ranks must share a
// network namespace.
//
// A rank that is stopped is waited for, unless some rank's Job has a PeerTimeout. Then the sockets also carry heartbeats,
// and all ranks use the shortest such time-out, in the group and in its splits.
package shm

import (
	"github.com/varflow/varflow/collective/backend"
)

func init() { backend.Register("shm", backend.Driver{Open: Open, Probe: probe}) }
