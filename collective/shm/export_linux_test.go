package shm

import (
	"time"

	"github.com/varflow/varflow/collective/backend"
)

// PeerTimeoutOf returns the time-out on which the ranks of b have agreed.
func PeerTimeoutOf(b backend.Backend) time.Duration { return b.(*end).job.PeerTimeout }
