package benchmarks

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc/panics"

	"github.com/varflow/varflow/benchmarks/internal/liveness"
)

// schedulerPatience is how long a scheduler may neither return nor run an op. It is longer than queuePatience, so
// that a Tracker, which knows more and can clean up, speaks first.
const schedulerPatience = 10 * time.Second

// trial is a started scheduler that is not trusted. Every measurement goes through one, so that a scheduler which loses
// ops, repeats them, panics or hangs gives an error and never a figure.
//
// The scheduler is started, used and closed on a goroutine of its own, while the caller's goroutine watches it.
type trial struct {
	workload Workload
	runner   Runner
	tally    tally

	// due is the number of ops that the tally must have counted when a drive returns.
	due int64
	// pulse is 0 until the scheduler has started, and then rises now and then as long as it takes pushes. A scheduler
	// may run nothing before its Wait.
	pulse atomic.Int64
}

// pushesPerPulse keeps the pulse out of the time of a push.
const pushesPerPulse = 1024

// withTrial starts s, calls use, and closes s. If it fails, use may still be running, so the caller must not read what
// use writes.
func withTrial(s Scheduler, w Workload, workers int, use func(*trial) error) error {
	if err := w.check(); err != nil {
		return err
	}
	t := &trial{workload: w}
	outcome := errors.New("the scheduler called runtime.Goexit")
	var useErr atomic.Pointer[error] // is not lost if Close then hangs
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		outcome = catchPanic(func() error {
			return with(s, t.tally.counting(w), workers, func(r Runner) error {
				t.runner = r
				t.pulse.Add(1)
				err := catchPanic(func() error { return use(t) })
				useErr.Store(&err)
				return err
			})
		})
	}()
	if liveness.Stalls(finished, schedulerPatience, t.look) {
		if err := useErr.Load(); err != nil {
			return errors.Join(*err, fmt.Errorf("the scheduler's Close has not returned in %v", schedulerPatience))
		}
		return fmt.Errorf("the scheduler hangs, and may have dropped an op: it has neither returned nor run an op of "+
			"workload %q for %v", w.Name, schedulerPatience)
	}
	if outcome != nil {
		return outcome
	}
	return t.verify() // An op may have run once more since the last wait.
}

func catchPanic(f func() error) (err error) {
	if recovered := panics.Try(func() { err = f() }); recovered != nil {
		return fmt.Errorf("the scheduler or an op has panicked: %w", recovered.AsError())
	}
	return err
}

// with starts s, calls use, and closes s. It trusts the scheduler and the workload.
func with(s Scheduler, w Workload, workers int, use func(Runner) error) error {
	if err := checkWorkers(workers); err != nil {
		return err
	}
	if s.Start == nil {
		return fmt.Errorf("the scheduler %q has no Start", s.Name)
	}
	r, err := s.Start(w, workers)
	if err != nil {
		return err
	}
	if r == nil {
		return fmt.Errorf("the Start of the scheduler %q has returned no runner and no error", s.Name)
	}
	return errors.Join(use(r), r.Close())
}

func checkWorkers(workers int) error {
	if workers < 1 {
		return fmt.Errorf("%d workers: want at least one", workers)
	}
	return nil
}

func checkOps(n int) error {
	if n < 1 {
		return fmt.Errorf("%d ops: want at least one", n)
	}
	return nil
}

// look holds no time against the scheduler in which an op is under way, since an op may take as long as it likes.
func (t *trial) look() (progress int64, overdue bool) {
	ended, underWay := t.tally.read()
	pulse := t.pulse.Load()
	return ended + pulse, pulse > 0 && underWay == 0
}

// run pushes n ops, waits for them, and fails unless as many have run.
func (t *trial) run(n int) error {
	if err := t.drive(n); err != nil {
		return err
	}
	return t.verify()
}

// drive pushes n ops and waits for them. It is the part of run that is timed.
func (t *trial) drive(n int) error {
	if !t.tally.paused.Load() {
		t.due += int64(n)
	}
	r, w := t.runner, t.workload
	if r, ok := r.(*replayRunner); ok && !w.Trip && !w.WaitEachRound {
		// A program that replays makes no call for each op, and such calls would be a good part of the time.
		for replays := 0; n >= len(w.Ops); replays++ {
			r.replay()
			n -= len(w.Ops)
			if len(w.Ops) >= pushesPerPulse || replays%pushesPerPulse == 0 {
				t.pulse.Add(1)
			}
		}
	}
	for op := 0; n > 0; n-- {
		r.Push(op)
		if n%pushesPerPulse == 0 {
			t.pulse.Add(1)
		}
		op++
		if op == len(w.Ops) {
			op = 0
		}
		if w.Trip || (w.WaitEachRound && op == 0 && n > 1) {
			if err := r.Wait(); err != nil {
				return err
			}
		}
	}
	return r.Wait()
}

// verify fails unless as many ops have run as were pushed.
func (t *trial) verify() error {
	ended, underWay := t.tally.read()
	switch due := t.due; {
	case ended+underWay > due:
		return fmt.Errorf("an op of workload %q ran more often than it was pushed: %d runs for %d pushes",
			t.workload.Name, ended+underWay, due)
	case ended < due:
		return fmt.Errorf("the scheduler dropped ops, or its Wait returned before they had ended: "+
			"it ran %d of %d ops of workload %q", ended, due, t.workload.Name)
	}
	return nil
}
