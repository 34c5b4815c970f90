package spin

import (
	"runtime"

	"github.com/varflow/varflow/internal/cpu"
)

const (
	// pauses cover about two microseconds, in which a peer that is running answers.
	pauses = 48
	// yields cover about fifty more, a few times the cost of sleeping, and let other goroutines have the processor.
	yields        = 100
	remoteYields  = 1000
	crowdedYields = 4
)

// Cores is the number of goroutines that can run at once.
func Cores() int { return min(runtime.GOMAXPROCS(0), runtime.NumCPU()) }

// Wait is the state of one such loop. The zero value is at its start.
type Wait struct {
	// Crowded says that the peer may need this processor, so that pausing on it is of no use.
	Crowded bool
	// Remote says that the peer is another process, which takes far longer to wake this one than a goroutine would.
	Remote bool
	polls  int
}

// Again lets a little time pass. It returns false once it is time to sleep.
func (w *Wait) Again() bool {
	limit := pauses + yields
	if w.Crowded {
		limit = crowdedYields
	} else if w.Remote {
		limit = pauses + remoteYields
	}
	switch w.polls++; {
	case w.polls <= pauses && !w.Crowded:
		cpu.Pause(2)
	case w.polls <= limit:
		runtime.Gosched()
		cpu.Pause(8)
	default:
		return false
	}
	return true
}

// Reset starts the loop afresh, after progress.
func (w *Wait) Reset() { w.polls = 0 }
