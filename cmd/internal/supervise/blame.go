package supervise

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/varflow/varflow/internal/rankreport"
)

// firstFailure names the rank with which the trouble began, or returns nil if none has failed unasked.
// All ranks have exited.
func firstFailure(ranks []*process) *Failure {
	failed := slices.DeleteFunc(slices.Clone(ranks), func(p *process) bool { return p.exit.asked || p.exit.state.Success() })
	if len(failed) == 0 {
		return nil
	}
	suspects := slices.Clone(failed)
	for _, p := range ranks {
		if p.exit.asked && p.report.Event == rankreport.Failed {
			suspects = append(suspects, p)
		}
	}
	first := slices.MinFunc(suspects, compareBlame)
	if !first.exit.asked {
		return &Failure{Status: exitStatus(first.exit.state), text: fmt.Sprintf("rank %d failed first: %v", first.rank, first.exit.state)}
	}

	// Its own status is the launcher's doing, and could pass for success or for a pre-emption.
	next := slices.MinFunc(failed, compareBlame)
	return &Failure{
		Status: exitStatus(next.exit.state),
		text: fmt.Sprintf("rank %d failed first, and had to be stopped; rank %d followed: %v",
			first.rank, next.rank, next.exit.state),
	}
}

// compareBlame puts the ranks that have failed by themselves before those that have heard from another, and each kind in
// order of time. The kinds matter because a rank that dies reports nothing, and its exit may be seen last.
func compareBlame(a, b *process) int {
	aHeard, bHeard := a.report.Event == rankreport.Heard, b.report.Event == rankreport.Heard
	switch {
	case aHeard && !bHeard:
		return 1
	case bHeard && !aHeard:
		return -1
	}
	return a.failedAt().Compare(b.failedAt())
}

// failedAt does not count a mere leaving, which may have been in good order, and long before.
func (p *process) failedAt() time.Time {
	if p.report.Event == rankreport.Failed || p.report.Event == rankreport.Heard {
		return p.report.Since
	}
	return p.exitedAt
}

// exitStatus gives a process that a signal has killed the status that a shell would: 128 plus the signal's number.
func exitStatus(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return signalStatus(status.Signal())
	}
	return state.ExitCode()
}
