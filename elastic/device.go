package elastic

import (
	"errors"
	"fmt"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/vars"
)

// A device that is lost stays so while its process lives. If that counted as a failed input, the rank would have every step
// skipped on all ranks, and if it counted as a failed apply, it would ask for the state for ever. So such a process ends its
// Run, and the others go on as after a death.

// leaveIfStateIsUnusable takes device memory for the tensors of State that have none yet, and waits for no op. It fails the
// process and returns true if one of them has been freed, or is on a device that is lost, closed or without room for it.
func (v *View) leaveIfStateIsUnusable() bool {
	err := v.process.state.onDevice.Prepare()
	if err != nil {
		v.process.failForState(err)
	}
	return err != nil
}

// leaveIfOwnDeviceLoss fails the process if failure is the loss of a device, and this rank has lost one.
func (v *View) leaveIfOwnDeviceLoss(failure error) {
	if !isDeviceLoss(failure) {
		return
	}
	own := v.ownDeviceLoss.Load()
	if own == nil && !v.beganElsewhere(failure) {
		own = &failure // Its op was pushed with another context than train's.
	}
	if own != nil {
		v.process.fail(fmt.Errorf("elastic: %w", *own))
	}
}

// isDeviceLoss is false for what the end of a view has caused, which may quote the loss that ended it.
func isDeviceLoss(err error) bool {
	return (errors.Is(err, device.ErrLost) || errors.Is(err, device.ErrClosed)) && !errors.Is(err, ErrRegrouped)
}

// beganElsewhere tells whether a collective has brought err from another rank. It may have passed through several, each of
// which has named the rank whose input it was.
func (v *View) beganElsewhere(err error) bool {
	named, ok := errors.AsType[*collective.RankError](err)
	return ok && (named.Rank != v.rank || v.beganElsewhere(named.Err))
}

// excusesDeviceLoss takes an op's failure that is the loss of a device. Another rank's is excused, since that rank is about to
// end the view. This rank's own is noted, since by the time that it reaches a commit, it may have another rank's name.
func (v *View) excusesDeviceLoss(failure error) bool {
	if !v.beganElsewhere(failure) {
		v.ownDeviceLoss.CompareAndSwap(nil, &failure)
		return false
	}
	v.logAfterSeal("an op has failed because another rank has lost a device", failure)
	return true
}

// copyError is the failure of a device to give or take some of State. Unlike the failure of a tensor, it says nothing against
// the values of a holder.
type copyError struct{ error }

func (c copyError) Unwrap() error { return c.error }

func isCopyError(err error) bool {
	_, ok := errors.AsType[copyError](err)
	return ok
}

// failForState ends Run because State could not be read or written. A holder whose device has faulted and still works keeps
// the state, since it may be the last, and can then try to write a checkpoint.
func (p *process) failForState(err error) {
	if !isCopyError(err) || p.state.onDevice.Prepare() != nil {
		p.dropState()
	}
	p.fail(fmt.Errorf("elastic: State: %w", err))
}

// failIfLoadHasFaulted keeps a fault of this process's device from ending the job, as a checkpoint that cannot be loaded does.
// The next rank 0 may fare better. A file that is refused leaves the tensors as they were, and a fault leaves them failed.
func (p *process) failIfLoadHasFaulted(loadErr error) {
	if len(p.state.onDevice) > 0 && p.engine.Do(p.ctx, doNothing, p.state.accesses(vars.Read)...) != nil {
		p.failForState(loadErr)
	}
}
