package benchmarks

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc/panics"

	"github.com/varflow/varflow/benchmarks/internal/liveness"
)

// schedulerPatience is how long a scheduler may neither return nor run an op. It is longer than queuePatience, so
// that a Tracker, which knows more and can clean up, speaks first.
const schedulerPatience = 10 * time.Second

// watchedRunner is a started scheduler that is not trusted. Every measurement goes through one, so that a scheduler which
// loses ops, repeats them, panics or hangs gives an error and never a figure.
//
// The scheduler is started, used and closed on a goroutine of its own, while the caller's goroutine watches it.
type watchedRunner struct {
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

// withWatchedRunner starts s, calls use, and closes s. If it fails, use may still be running, so the caller must not
// read what use writes.
func withWatchedRunner(s Scheduler, w Workload, workers int, use func(*watchedRunner) error) error {
	if err := w.check(); err != nil {
		return err
	}
	wr := &watchedRunner{workload: w}
	outcome := errors.New("the scheduler called runtime.Goexit")
	var useErr atomic.Pointer[error] // is not lost if Close then hangs
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		outcome = catchPanic(func() error {
			return withRunner(s, wr.tally.counting(w), workers, func(r Runner) error {
				wr.runner = r
				wr.pulse.Add(1)
				err := catchPanic(func() error { return use(wr) })
				useErr.Store(&err)
				return err
			})
		})
	}()
	if liveness.Stalls(finished, schedulerPatience, wr.look) {
		if err := useErr.Load(); err != nil {
			return errors.Join(*err, fmt.Errorf("the scheduler's Close has not returned in %v", schedulerPatience))
		}
		return fmt.Errorf("the scheduler hangs, and may have dropped an op: it has neither returned nor run an op of "+
			"workload %q for %v", w.Name, schedulerPatience)
	}
	if outcome != nil {
		return outcome
	}
	return wr.verify() // An op may have run once more since the last wait.
}

func catchPanic(f func() error) (err error) {
	if recovered := panics.Try(func() { err = f() }); recovered != nil {
		return fmt.Errorf("the scheduler or an op has panicked: %w", recovered.AsError())
	}
	return err
}

// look holds no time against the scheduler in which an op is under way, since an op may take as long as it likes.
func (wr *watchedRunner) look() (progress int64, overdue bool) {
	ended, underWay := wr.tally.read()
	pulse := wr.pulse.Load()
	return ended + pulse, pulse > 0 && underWay == 0
}

// run pushes n ops, waits for them, and fails unless as many have run.
func (wr *watchedRunner) run(n int) error {
	if err := wr.drive(n); err != nil {
		return err
	}
	return wr.verify()
}

// cost is what one op has taken, as the mean of a run.
type cost struct{ ns, allocs, bytes float64 }

// measure is run, timed.
func (wr *watchedRunner) measure(n int) (cost, error) {
	wr.tally.paused.Store(wr.needsNoCount())
	defer wr.tally.paused.Store(false)

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	start := time.Now()
	err := wr.drive(n)
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)
	if err != nil {
		return cost{}, err
	}
	return cost{
		ns:     float64(elapsed) / float64(n),
		allocs: float64(after.Mallocs-before.Mallocs) / float64(n),
		bytes:  float64(after.TotalAlloc-before.TotalAlloc) / float64(n),
	}, wr.verify()
}

// needsNoCount tells whether the ops are all empty, and the runner is one of this package's. Those are trusted in a timed
// run, and only their warm-up is counted, because a count costs a few nanoseconds, which is much beside a replayed op.
// A Tracker still notices a task that its queue drops or repeats.
func (wr *watchedRunner) needsNoCount() bool {
	switch wr.runner.(type) {
	case *engineRunner, *replayRunner, *graphRunner, *Tracker:
		return !slices.ContainsFunc(wr.workload.Ops, func(op Op) bool { return op.Run != nil || op.Async != nil })
	default:
		return false
	}
}

// drive pushes n ops and waits for them. It is the part of run that is timed.
func (wr *watchedRunner) drive(n int) error {
	if !wr.tally.paused.Load() {
		wr.due += int64(n)
	}
	r, w := wr.runner, wr.workload
	if r, ok := r.(*replayRunner); ok && !w.Trip && !w.WaitEachRound {
		// A program that replays makes no call for each op, and such calls would be a good part of the time.
		for replays := 0; n >= len(w.Ops); replays++ {
			r.replay()
			n -= len(w.Ops)
			if len(w.Ops) >= pushesPerPulse || replays%pushesPerPulse == 0 {
				wr.pulse.Add(1)
			}
		}
	}
	for op := 0; n > 0; n-- {
		r.Push(op)
		if n%pushesPerPulse == 0 {
			wr.pulse.Add(1)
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
func (wr *watchedRunner) verify() error {
	ended, underWay := wr.tally.read()
	switch due := wr.due; {
	case ended+underWay > due:
		return fmt.Errorf("an op of workload %q ran more often than it was pushed: %d runs for %d pushes",
			wr.workload.Name, ended+underWay, due)
	case ended < due:
		return fmt.Errorf("the scheduler dropped ops, or its Wait returned before they had ended: "+
			"it ran %d of %d ops of workload %q", ended, due, wr.workload.Name)
	}
	return nil
}
