package spin

import (
	"runtime"

	"github.com/varflow/varflow/internal/base/cpu"
)

const (
	// pauses cover about two microseconds, in which a peer that is running answers.
	pauses = 96
	// remotePauses are fewer, since shm has polled already, and a rank often has one processor for all its goroutines.
	remotePauses = 16
	// yields cover about fifty more, a few times the cost of sleeping, and let other goroutines have the processor.
	yields        = 100
	remoteYields  = 1000
	crowdedYields = 4
	// crowdedRemoteYields lets the other ranks on this core take many turns before this one sleeps.
	crowdedRemoteYields = 64
	// pollsPerCoreYield is for ranks that have a core each, of which the system may yet have put two on one. The system call
	// delays this process's other goroutines, so it is rare.
	pollsPerCoreYield = 32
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
	pauses, yields := w.limits()
	w.polls++
	switch {
	case w.polls <= pauses:
		cpu.Pause(1)
	case w.polls > pauses+yields:
		return false
	case w.Remote && (w.Crowded || w.polls%pollsPerCoreYield == 0):
		yieldCore()
		runtime.Gosched()
	default:
		runtime.Gosched()
		cpu.Pause(8)
	}
	return true
}

func (w *Wait) limits() (int, int) {
	switch {
	case w.Crowded && w.Remote:
		return 0, crowdedRemoteYields
	case w.Crowded:
		return 0, crowdedYields
	case w.Remote:
		return remotePauses, remoteYields
	default:
		return pauses, yields
	}
}

// Reset starts the loop afresh, after progress.
func (w *Wait) Reset() { w.polls = 0 }
