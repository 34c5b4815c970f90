package elastic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"
	"go.uber.org/zap"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/elastic/internal/protocol"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Before a view trains, its ranks make sure that they all hold one state:
//
//  1. If no holder is alive, rank 0 loads a checkpoint.
//  2. Each says what it has. That may differ from its report, since the ops of its last commit may have failed since.
//  3. The lowest holder, the donor, broadcasts to those that have nothing. The other holders copy nothing.
//  4. All compare the hashes of what they now have.

// offer is what a rank has.
type offer int64

const (
	nothing offer = iota
	initialState
	jobState
	// failedRestore is rank 0's if it cannot load the checkpoint.
	failedRestore
)

// shareState returns true if this rank holds the state, and may train. Otherwise the view is sealed.
func (v *View) shareState() bool {
	own, step, restoreErr := v.ownOffer()
	if v.leaveIfStateIsUnusable() || v.isSealed.Load() {
		return false
	}
	var offers, steps []int64
	gathered := v.awaitOthers(v.stallLimit(nil), func() (err error) {
		offers, steps, err = v.gatherPairs(int64(own), int64(step))
		return err
	})
	if !gathered {
		return false
	}
	if offer(offers[0]) == failedRestore {
		v.failRestore(restoreErr)
		return false
	}
	donor := v.chooseDonor(offers)
	if donor < 0 {
		return false
	}
	var newcomers []int
	for rank := range offers {
		if rank != donor && offer(offers[rank]) != jobState {
			newcomers = append(newcomers, rank)
		}
	}

	if own != jobState {
		step = int(steps[donor])
	}
	hash, err := v.transfer(donor, newcomers)
	if err != nil {
		v.sealAsBroken(err)
		return false
	}
	v.noteReady()
	return v.compare(step, hash, donor, newcomers) && v.beginTraining(step)
}

func (v *View) ownOffer() (_ offer, step int, err error) {
	p := v.process
	if replica := p.currentReplica(); replica.Holds {
		return jobState, replica.Step, nil
	}
	if !v.record.Restart {
		return nothing, 0, nil
	}
	if v.rank == 0 && p.checkpoints != nil {
		step, found, err := p.checkpoints.restore()
		if err != nil {
			p.failIfLoadHasFaulted(err)
			return failedRestore, 0, err
		}
		if found {
			v.warnOfRestart("the job goes back to a checkpoint", step)
			return jobState, step, nil
		}
	}
	// A transfer that has broken off has changed nothing, if all processes began alike.
	switch hash, err := p.state.hash(p.ctx, p.engine); {
	case isCopyError(err):
		p.failForState(err)
	case err == nil && hash == p.initialHash:
		return initialState, 0, nil
	}
	return nothing, 0, nil
}

func (v *View) warnOfRestart(what string, step int) {
	if !v.record.NoStepYet && v.rank == 0 {
		v.process.log.Warn("no rank that held the state is left, so "+what, zap.Int("step", step))
	}
}

// gatherPairs returns two numbers of each rank.
func (v *View) gatherPairs(first, second int64) (firsts, seconds []int64, err error) {
	all := make([]int64, 2*v.size)
	err = v.group.AllGather(v.ctx, tensor.BufferOf(all), tensor.BufferOf([]int64{first, second}))
	for pair := range slices.Chunk(all, 2) {
		firsts, seconds = append(firsts, pair[0]), append(seconds, pair[1])
	}
	return firsts, seconds, err
}

// failRestore ends the job, since to begin from nothing would soon overwrite checkpoints that someone may be able to mend.
func (v *View) failRestore(own error) {
	encoded, err := v.shareError(0, own)
	if err != nil {
		v.sealAsBroken(err)
		return
	}
	v.sealTogether(seal{reason: protocol.Fatal, cause: fmt.Errorf("the checkpoint cannot be loaded: %w", backend.DecodeError(encoded))})
}

// chooseDonor seals the view and returns -1 if there is none.
func (v *View) chooseDonor(offers []int64) int {
	if donor := slices.Index(offers, int64(jobState)); donor >= 0 {
		return donor
	}
	donor := slices.Index(offers, int64(initialState))
	switch {
	case !v.record.Restart:
		v.sealTogether(seal{reason: protocol.Failed, cause: v.withSpoiler(errors.New("the last holder has dropped its state"))})
		return -1
	case donor >= 0:
		v.warnOfRestart("the job begins again, for lack of a checkpoint", 0)
	case v.record.NoStepYet:
		// The first donor has died half-way. A process that comes later will have the initial state.
		v.sealTogether(seal{reason: protocol.Failed, cause: errors.New("no rank has the initial state any longer")})
	default:
		v.sealTogether(seal{reason: protocol.Fatal, cause: v.withSpoiler(errStateLost)})
	}
	return donor
}

// withSpoiler adds to err why this rank has no state. Its report may have gone out before that happened.
func (v *View) withSpoiler(err error) error {
	if cause := v.process.spoiledBy.Load(); cause != nil {
		return fmt.Errorf("%w: %w", err, *cause)
	}
	return err
}

// transfer gives the newcomers the donor's state, and returns the hash of this rank's.
func (v *View) transfer(donor int, newcomers []int) (hash uint64, err error) {
	p, isNewcomer := v.process, slices.Contains(newcomers, v.rank)
	group, root, err := v.groupOfTransfer(donor, newcomers)
	if err != nil {
		return 0, err
	}
	if group != nil && group != v.group {
		defer func() { _ = group.CloseWithError(err) }() // The view's own group tells of any failure.
	}
	access, through := vars.Read, staging.Scan
	if isNewcomer {
		access, through = vars.Overwrite, staging.Overwrite
	}

	// An error of the group does not fail the op, since a newcomer's tensors need none to say that it holds nothing.
	var groupErr error
	hasher := xxh3.New()
	engineErr := p.engine.Do(p.ctx, func(ctx context.Context) error {
		err := p.state.visit(ctx, through, func(piece []byte) error {
			if group != nil {
				groupErr = group.Broadcast(v.ctx, tensor.BufferOf(piece), root)
			}
			_, _ = hasher.Write(piece) // It cannot fail.
			return groupErr
		})
		if groupErr != nil {
			return nil
		}
		return err
	}, p.state.accesses(access)...)
	if engineErr != nil {
		p.failForState(engineErr)
		return 0, engineErr
	}
	return hasher.Sum64(), groupErr
}

// groupOfTransfer returns a group of the donor and the newcomers, and the donor's rank in it. For other ranks it is nil.
func (v *View) groupOfTransfer(donor int, newcomers []int) (group *collective.Group, root int, err error) {
	switch len(newcomers) {
	case 0:
		return nil, 0, nil
	case v.size - 1:
		return v.group, donor, nil
	}
	color, key := -1, 0
	if v.rank == donor {
		color = 0
	} else if slices.Contains(newcomers, v.rank) {
		color, key = 0, 1
	}
	group, err = v.group.Split(v.ctx, color, key)
	return group, 0, err
}

func (v *View) noteReady() {
	v.process.mu.Lock()
	defer v.process.mu.Unlock()
	v.ready = true
}

// compare takes this rank's step and hash. It seals the view and returns false unless all ranks have the same.
func (v *View) compare(step int, hash uint64, donor int, newcomers []int) bool {
	steps, hashes, err := v.gatherPairs(int64(step), int64(hash))
	if err != nil {
		v.sealAsBroken(err)
		return false
	}
	var holders []string
	holdersDiffer, badCopy := false, -1
	for rank := range v.size {
		differs := steps[rank] != steps[donor] || hashes[rank] != hashes[donor]
		isNewcomer := slices.Contains(newcomers, rank)
		switch {
		case differs && isNewcomer:
			badCopy = rank
		case differs || rank == donor:
			holdersDiffer = holdersDiffer || differs
			holders = append(holders, fmt.Sprintf("rank %d has %016x at step %d", rank, uint64(hashes[rank]), steps[rank]))
		}
	}
	switch {
	case holdersDiffer:
		v.process.dropState() // Nobody can tell which is right, so none may become a checkpoint.
		v.sealTogether(seal{reason: protocol.Fatal, cause: fmt.Errorf("%w: the hashes of the ranks' State differ: %s",
			collective.ErrMismatch, strings.Join(holders, ", and "))})
	case badCopy >= 0:
		v.sealTogether(seal{reason: protocol.Failed, cause: fmt.Errorf("the state that rank %d has given rank %d has arrived damaged", donor, badCopy)})
	}
	return !holdersDiffer && badCopy < 0
}

// beginTraining makes this rank a holder, unless the view is sealed, and its report may say otherwise.
func (v *View) beginTraining(step int) bool {
	p := v.process
	p.state.acceptWrites()
	p.mu.Lock()
	defer p.mu.Unlock()
	if v.isSealed.Load() {
		return false
	}
	p.replica.Hold(step)
	p.spoiledBy.Store(nil)
	if v.record.Restart {
		p.isVeteran.Store(true)
	}
	v.trained, v.step = true, step
	return true
}
