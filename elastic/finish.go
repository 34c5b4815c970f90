package elastic

import (
	"fmt"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/elastic/internal/protocol"
)

// finish follows a train that has returned nil, and whose ops have ended. It seals the view in any case.
func (v *View) finish() {
	if v.isSealed.Load() {
		return
	}
	if unmatched := v.unmatched.Load(); unmatched != nil {
		v.process.fail(fmt.Errorf("elastic: %w: this rank has made a call that another has not: %w", collective.ErrMismatch, *unmatched))
		return
	}
	// A rank that has another step to take would wait for this one's gradients, and never come to the vote.
	v.closeSession()
	step := v.step + v.pushed
	if !v.tallyLastVote(step) || !v.compareFinalStates(step) {
		return
	}
	// The job has not finished until the vote after the save. So if rank 0 dies in it, the next view saves.
	v.process.finalSaveErr = nil // That of an earlier view is moot.
	if v.rank == 0 {
		v.process.finalSaveErr = v.process.saveState()
		if v.process.finalSaveErr != nil && v.leaveIfStateIsUnusable() {
			return
		}
	}
	if v.prepare(protocol.Last, nil) && v.tallyLastVote(step) {
		v.seal(seal{reason: protocol.Completed, cause: ErrFinished, knownToAll: true})
	}
	v.announceSeal()
}

func (v *View) tallyLastVote(step int) bool {
	b := new(ballot)
	v.mark(b, castsLastVote)
	return v.tally(b, step, v.stallLimit(nil))
}

// compareFinalStates seals the view and returns false unless all ranks end with the same state.
func (v *View) compareFinalStates(step int) bool {
	hash, err := v.process.state.hash(v.process.ctx, v.process.engine)
	if err != nil {
		v.process.failForState(err)
		return false
	}
	return v.compare(step, hash, 0, nil)
}
