package elastic

import (
	"errors"
	"fmt"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/elastic/internal/protocol"
	"github.com/varflow/varflow/tensor"
)

// ballot is one rank's vote, or the maximum of all. Each field names a rank, as the view's size less its number, so that the
// lowest wins and 0 means none.
type ballot [ballotFields]int32

const (
	commitsStep = iota
	castsLastVote
	hasBadInput
	wantsRegroup
	// These are the first two, among the veterans alone.
	veteranCommitsStep
	veteranCastsLastVote

	ballotFields
)

func (v *View) mark(b *ballot, field int) { b[field] = int32(v.size - v.rank) }

// lowest returns the lowest rank that has marked a field.
func (v *View) lowest(b *ballot, field int) int { return v.size - int(b[field]) }

// castVotes has a goroutine of its own, and not a worker, because the other ranks may need this one's ops before they can vote.
func (v *View) castVotes(drained <-chan struct{}) {
	b := new(ballot)
	for {
		select {
		case c := <-v.toVote:
			v.voteOn(c, b)
		case <-drained:
			return
		}
	}
}

// voteOn leaves the commit in doubt if the view ends first, for settle to end. b is scratch.
func (v *View) voteOn(c *commit, b *ballot) {
	p, fault := v.process, c.fault()
	// Leaving seals the view, so the step is taken again without this rank, and is not skipped.
	if !v.leaveIfStateIsUnusable() {
		v.leaveIfOwnDeviceLoss(fault)
	}
	*b = ballot{}
	v.mark(b, commitsStep)
	vote := protocol.Good
	if fault != nil {
		vote = protocol.Bad
		v.mark(b, hasBadInput)
	}
	if p.isLeaving() || p.someoneWaits.Load() {
		v.mark(b, wantsRegroup)
	}
	if !v.prepare(vote, c) {
		c.end(protocol.Undone, nil)
		return
	}
	if !v.tally(b, c.step, v.stallLimit(fault)) {
		return
	}

	outcome, skipCause := protocol.Applied, []byte(nil)
	if b[hasBadInput] != 0 {
		var err error
		outcome = protocol.Skipped
		if skipCause, err = v.shareError(v.lowest(b, hasBadInput), fault); err != nil {
			v.sealAsBroken(err)
			return
		}
	}
	regroups := b[wantsRegroup] != 0
	if !v.endStep(outcome, skipCause, regroups) {
		return
	}
	c.end(outcome, skipCause)
	if regroups {
		v.announceSealTogether()
	}
}

// prepare returns false if the view is sealed. c is nil for the last vote.
func (v *View) prepare(vote protocol.Vote, c *commit) bool {
	p := v.process
	p.mu.Lock()
	defer p.mu.Unlock()
	if v.isSealed.Load() || !p.replica.Holds {
		v.sealLocked(seal{reason: protocol.Failed, cause: errors.New("a rank has dropped its state")})
		return false
	}
	p.replica.Prepare(vote)
	v.inDoubt = c
	return true
}

// tally turns this rank's ballot into that of all. If it cannot, or they disagree, it seals the view and returns false.
func (v *View) tally(b *ballot, step int, limit time.Duration) bool {
	isLast := b[castsLastVote] != 0
	if v.process.isVeteran.Load() {
		b[veteranCommitsStep], b[veteranCastsLastVote] = b[commitsStep], b[castsLastVote]
	}
	buffer := tensor.BufferOf(b[:])
	if !v.awaitOthers(limit, func() error { return v.group.AllReduce(v.ctx, buffer, buffer, collective.Max) }) {
		return false
	}
	if b[commitsStep] != 0 && b[castsLastVote] != 0 {
		v.sealForMismatch(b, step, isLast)
		return false
	}
	v.process.isVeteran.Store(true)
	return true
}

// sealForMismatch ends the job, unless the veterans agree. Those that differ from them at their first vote have
// presumably been started with other settings, which is no reason to lose the others' work.
func (v *View) sealForMismatch(b *ballot, step int, isLast bool) {
	cause := fmt.Errorf("%w: train has returned on rank %d, and rank %d commits step %d",
		collective.ErrMismatch, v.lowest(b, castsLastVote), v.lowest(b, commitsStep), step)
	veteransFinish, veteransGoOn := b[veteranCastsLastVote] != 0, b[veteranCommitsStep] != 0
	veteransAgree := veteransFinish != veteransGoOn // It is false too if there are none.
	switch {
	case !veteransAgree:
		v.sealTogether(seal{reason: protocol.Fatal, cause: cause})
	case isLast != veteransFinish:
		v.process.noteFailure(fmt.Errorf("elastic: this process does not take the steps that its job does: %w", cause))
		v.sealTogether(seal{reason: protocol.Failed, cause: cause})
	default:
		v.sealTogether(seal{reason: protocol.Broken, cause: errAnotherHasSealed})
	}
}

// endStep records the outcome of a vote, unless the view has been sealed meanwhile. The report may then be out already, and
// the outcome is the next view's to give.
func (v *View) endStep(outcome protocol.Outcome, skipCause []byte, regroups bool) bool {
	p := v.process
	p.mu.Lock()
	defer p.mu.Unlock()
	if v.isSealed.Load() {
		return false
	}
	p.replica.End(outcome, skipCause)
	v.inDoubt = nil
	if regroups {
		v.sealLocked(seal{reason: protocol.Planned, cause: errRanksChange, knownToAll: true})
	}
	return true
}

// shareError gives every rank the error that root has, encoded.
func (v *View) shareError(root int, own error) (encoded []byte, err error) {
	if v.rank == root {
		encoded = backend.EncodeError(failureOf(root, own))
	}
	length := []int32{int32(len(encoded))}
	if err := v.group.Broadcast(v.ctx, tensor.BufferOf(length), root); err != nil {
		return nil, err
	}
	if v.rank != root {
		encoded = make([]byte, length[0])
	}
	return encoded, v.group.Broadcast(v.ctx, tensor.BufferOf(encoded), root)
}
