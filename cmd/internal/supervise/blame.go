package supervise

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/varflow/varflow/internal/comm/rankreport"
)

// firstFailure names the rank with which the trouble began, or returns nil if none has failed unasked.
// All ranks have exited.
func firstFailure(ranks []*process) *Failure {
	failed := slices.DeleteFunc(slices.Clone(ranks), func(p *process) bool { return p.exit.asked || p.exit.status == 0 })
	if len(failed) == 0 {
		return nil
	}
	suspects := slices.Clone(failed)
	for _, p := range ranks {
		if p.exit.asked && p.report.Event != rankreport.Nothing && p.report.Event != rankreport.Heard {
			suspects = append(suspects, p)
		}
	}
	anyKilled := slices.ContainsFunc(failed, (*process).wasKilled)
	compareBlame := func(a, b *process) int {
		return cmp.Or(cmp.Compare(a.evidence(anyKilled), b.evidence(anyKilled)), a.failedAt().Compare(b.failedAt()))
	}
	first := slices.MinFunc(suspects, compareBlame)
	if !first.exit.asked {
		return &Failure{Status: first.exit.status, text: fmt.Sprintf("rank %d failed first: %v", first.rank, first.exit.text)}
	}

	// Its own status is the launcher's doing, and could pass for success or for a pre-emption.
	next := slices.MinFunc(failed, compareBlame)
	did := "failed"
	if first.report.Event == rankreport.Left {
		did = "left"
	}
	return &Failure{
		Status: next.exit.status,
		text: fmt.Sprintf("rank %d %s first, and had to be stopped; rank %d followed: %v",
			first.rank, did, next.rank, next.exit.text),
	}
}

// evidence is how sure it is that the trouble began with a rank. The surest come first, and among equals the earliest.
// Time alone would not do, because a rank that dies reports nothing, and its exit may be seen last.
type evidence int

const (
	// failedByItself is a rank that has reported a failure, was killed, or has exited without hearing of another.
	failedByItself evidence = iota
	// doubtful is a rank whose report may have been harmless. It has left or erred and was still running, has erred while
	// another was killed, or had heard of another before it failed.
	doubtful
	heardFromAnother
)

// evidence is told whether any rank has been killed, which no error of another rank explains.
func (p *process) evidence(anyKilled bool) evidence {
	switch event := p.report.Event; {
	case event == rankreport.Failed || p.wasKilled():
		return failedByItself
	case event == rankreport.Heard:
		return heardFromAnother
	case p.exit.asked || event == rankreport.FailedAfterHearing || (event == rankreport.Erred && anyKilled):
		return doubtful
	}
	return failedByItself
}

// wasKilled tells whether something other than the launcher has killed the rank, as the system does for lack of memory.
// It goes by the status, which a wrapper script passes on.
func (p *process) wasKilled() bool {
	return !p.exit.asked && p.exit.status == signalStatus(syscall.SIGKILL)
}

// failedAt does not count a mere leaving, which may have been in good order, and long before.
func (p *process) failedAt() time.Time {
	switch event := p.report.Event; {
	case event == rankreport.Failed || p.exit.asked:
		return p.report.Since
	case event == rankreport.Nothing || event == rankreport.Left || p.wasKilled():
		return p.exitedAt
	}
	return p.report.Since
}
