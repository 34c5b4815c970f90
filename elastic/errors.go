package elastic

import (
	"errors"
	"fmt"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/elastic/internal/protocol"
	"github.com/varflow/varflow/internal/base/sentinel"
)

var (
	// ErrSkipped is wrapped, with the cause, by the failure of a commit whose input has failed on some rank. The step has
	// changed nothing on any rank, and counts.
	ErrSkipped = sentinel.New("elastic.ErrSkipped", "skipped on all ranks")
	// ErrRegrouped is wrapped by the failure of a commit that the end of its view has undone, and by the cause of that
	// view's context. The next view takes the step again.
	ErrRegrouped = sentinel.New("elastic.ErrRegrouped", "the view has ended")
	// ErrFinished is wrapped by the error of a [Run] that comes after its job has finished. Its State is not the job's.
	ErrFinished = sentinel.New("elastic.ErrFinished", "the job has finished")
	// ErrJobFailed is wrapped by the error of a [Run] whose job cannot go on, so that a new process would fare no better.
	ErrJobFailed = sentinel.New("elastic.ErrJobFailed", "the job has failed")
)

// errSessionLeft is what the other ranks hear when one closes the session of its view, which is no loss.
var errSessionLeft = sentinel.New("elastic.errSessionLeft", "it has ended its work in this view")

var errStateLost = errors.New("the state is lost: no rank that held it is left, and there is no checkpoint")

// stopError explains why the protocol has stopped a process, unless that was its own wish or a success.
func stopError(stop *protocol.Stop, timeout time.Duration, outage error) error {
	var err error
	switch stop.Reason {
	case protocol.TooLate:
		return fmt.Errorf("%w, at step %d; a new job needs a new rendezvous", ErrFinished, stop.View.Step)
	case protocol.JobFailed:
		err = ErrJobFailed
		if stop.View.Ending == protocol.StepBreaksViews {
			err = fmt.Errorf("%w: step %d has broken %d views in a row (if that is chance, set VARFLOW_STEP_ATTEMPTS to -1)",
				err, stop.View.BrokenStep, stop.View.Breaks)
		}
	case protocol.StateLost:
		err = fmt.Errorf("%w: %w; to begin again, use a new rendezvous", ErrJobFailed, errStateLost)
	case protocol.TooFewRanks:
		err = fmt.Errorf("too few ranks for %v: the job has %d, and needs %d", timeout, stop.Ranks, stop.MinRanks)
	case protocol.SilentHolders:
		err = fmt.Errorf("the ranks that may hold the state have been silent for %v; if they are dead for certain, "+
			"use a new rendezvous, and the job goes on from its checkpoint", timeout)
	case protocol.NoRendezvous:
		return errors.Join(fmt.Errorf("the rendezvous has not worked for %v", timeout), outage)
	default:
		err = fmt.Errorf("this process has had no view that works for %v", timeout)
	}
	for _, cause := range stop.Causes {
		err = fmt.Errorf("%w; %w", err, errorOf(cause))
	}
	return err
}

func errorOf(cause protocol.Cause) error {
	switch {
	case len(cause.Error) > 0:
		return fmt.Errorf("rank %d has reported: %w", cause.Rank, backend.DecodeError(cause.Error))
	case cause.Gone:
		return backend.Lost(cause.Rank, errGone)
	}
	return backend.Lost(cause.Rank, errors.New("it does not answer"))
}

var errGone = errors.New("its process has ended")

// failureOf names the rank on which err began, unless err names one.
func failureOf(rank int, err error) error {
	if _, named := errors.AsType[*collective.RankError](err); named {
		return err
	}
	return &collective.RankError{Rank: rank, Err: err}
}
