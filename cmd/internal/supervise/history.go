package supervise

import (
	"fmt"

	"github.com/varflow/varflow/internal/comm/rankreport"
)

// processEnd is how a process of an elastic job has ended.
type processEnd struct {
	rank     int
	exit     exit
	standing rankreport.Standing
	replaced bool
}

func (e processEnd) isDeath() bool { return e.exit.status != 0 && !e.exit.asked }

func (e processEnd) String() string { return fmt.Sprintf("rank %d failed: %s", e.rank, e.exit.text) }

// history is what decides the status of an elastic job. Its size does not depend on the number of replacements.
type history struct {
	// said has a rank for each standing that any process has told.
	said     map[rankreport.Standing]int
	tookPart bool // some process has said so, or has ended before the job did

	firstDeath *processEnd
	lastLoss   *processEnd // the latest death that was not made good
	// The rest are the first failures of processes that had these standings.
	whenFinished, whenTooLate, whenHopeless *processEnd
}

func (h *history) noteStanding(rank int, standing rankreport.Standing, tookPart bool) {
	if h.said == nil {
		h.said = map[rankreport.Standing]int{}
	}
	if !h.wasSaid(standing) {
		h.said[standing] = rank
	}
	h.tookPart = h.tookPart || tookPart
}

func (h *history) noteEnd(end processEnd) {
	keepFirst := func(kept **processEnd) {
		if *kept == nil {
			*kept = &end
		}
	}
	// Even if the launcher has stopped it, a process that has finished may have lost the job's results.
	if end.standing == rankreport.Finished && end.exit.status != 0 {
		keepFirst(&h.whenFinished)
	}
	h.tookPart = h.tookPart || !h.jobIsOver()
	if !end.isDeath() {
		return
	}
	keepFirst(&h.firstDeath)
	switch {
	case end.standing == rankreport.TooLate:
		keepFirst(&h.whenTooLate)
	case end.standing == rankreport.Hopeless:
		keepFirst(&h.whenHopeless)
	case end.replaced:
	case end.standing == rankreport.TooFew || h.jobIsOver():
		keepFirst(&h.lastLoss) // The job had stopped already, so an earlier loss explains more.
	default:
		h.lastLoss = &end
	}
}

func (h *history) wasSaid(standing rankreport.Standing) bool {
	_, said := h.said[standing]
	return said
}

func (h *history) jobIsOver() bool { return h.jobHasFinished() || h.jobIsHopeless() }

func (h *history) jobHasFinished() bool {
	return h.wasSaid(rankreport.Finished) || h.wasSaid(rankreport.TooLate)
}

// jobFinishedElsewhere tells whether the job has finished with none of this launcher's processes in it.
func (h *history) jobFinishedElsewhere() bool {
	return h.jobHasFinished() && !h.wasSaid(rankreport.Finished)
}

func (h *history) jobIsHopeless() bool { return h.wasSaid(rankreport.Hopeless) && !h.jobHasFinished() }

// failure returns nil if the job has ended well. It is final, since an elastic job is never started again as a whole.
func (h *history) failure() *Failure {
	switch {
	case h.whenFinished != nil:
		return h.whenFinished.failure("the job has finished, but then")
	case h.jobFinishedElsewhere() && !h.tookPart && h.whenTooLate != nil:
		return h.whenTooLate.failure("no process has taken part in the job, and")
	case h.jobHasFinished():
		return nil
	case h.whenHopeless != nil:
		return h.withFirstDeath(h.whenHopeless.failure("the job cannot go on, and"), h.whenHopeless)
	case h.lastLoss != nil:
		return h.withFirstDeath(h.lastLoss.failure("the job has not finished, since"), h.lastLoss)
	case h.jobIsHopeless():
		// The rank has exited with 0, or had to be stopped, so it has no status to give.
		text := fmt.Sprintf("rank %d has found that the job cannot go on", h.said[rankreport.Hopeless])
		return h.withFirstDeath(&Failure{Status: 1, text: text, final: true}, nil)
	}
	return nil
}

func (e processEnd) failure(lead string) *Failure {
	return &Failure{Status: e.exit.status, text: lead + " " + e.String(), final: true}
}

// withFirstDeath adds the first death to a failure's text, unless that is the one that it names already.
func (h *history) withFirstDeath(f *Failure, named *processEnd) *Failure {
	if first := h.firstDeath; first != nil && first != named {
		f.text += fmt.Sprintf("; rank %d failed first: %s", first.rank, first.exit.text)
	}
	return f
}
