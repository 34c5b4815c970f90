package elastic

import (
	"context"
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
)

// excuses keeps what a break has caused from the engine's WaitAll. That cannot be told from an op's own failure after the
// seal, so one that does not look like the break's is logged.
func (v *View) excuses(failure error) bool {
	switch {
	case v.isSealed.Load():
		v.logAfterSeal("an op has failed after its view had ended", failure)
	case errors.Is(failure, errSessionLeft):
		v.unmatched.CompareAndSwap(nil, &failure)
	case isDeviceLoss(failure):
		return v.excusesDeviceLoss(failure)
	default:
		return errors.Is(failure, ErrRegrouped)
	}
	return true
}

// maxLateErrors bounds what is logged for one view.
const maxLateErrors = 10

func (v *View) logAfterSeal(message string, err error) {
	switch {
	case isFromBreak(err):
		v.process.log.Debug(message, zap.Error(err))
	case v.lateErrors.Add(1) <= maxLateErrors:
		v.process.log.Warn(message, zap.Int("rank", v.rank), zap.Error(err))
	}
}

// isFromBreak tells whether an error is one that the end of a view brings, or that of a commit.
func isFromBreak(err error) bool {
	expected := []error{ErrRegrouped, ErrSkipped, collective.ErrRankLost, collective.ErrAborted, horovod.ErrClosed, context.Canceled}
	return slices.ContainsFunc(expected, func(e error) bool { return errors.Is(err, e) })
}
