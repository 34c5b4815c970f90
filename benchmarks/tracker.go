package benchmarks

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc/panics"

	"github.com/varflow/varflow/benchmarks/internal/liveness"
)

// queuePatience is how long a task queue that runs nothing may keep a task waiting.
const queuePatience = 5 * time.Second

var (
	errDropped  = fmt.Errorf("the task queue dropped an op: it ran nothing for %v while a task waited", queuePatience)
	errRanTwice = errors.New("the task queue ran a task more often than it was submitted")
)

// TaskQueue runs tasks on goroutines of its own, and knows nothing of dependencies. An errgroup is one, and so is ants.
type TaskQueue struct {
	// Submit has task run once, on any goroutine. It may block until a worker is free, and two goroutines may call it
	// at once. An error says that task will not run.
	Submit func(task func()) error
	// Close frees the queue, after the last op has ended. It may be nil.
	Close func() error
}

// Tracker is a [Runner] that tracks the dependencies of a workload's ops, and has a [TaskQueue] run them.
//
// It submits an op only when that is ready, and never from one of the task queue's workers, so a queue of any size whose
// Submit blocks cannot deadlock. A task goes on with one of the ops that its own has made ready, and the others are
// submitted. Push blocks while it is 65,536 ops ahead of the oldest that has not ended.
//
// It runs async ops, and ignores priorities and pools.
//
// A wrong task queue makes Wait fail, and every op still runs once. The tracker ignores a task's second run, and itself runs
// a task that is refused. If tasks wait for 5 seconds while none runs, it takes them for dropped and stops submitting.
// A panic of Submit reaches the caller of Push, and on the tracker's own goroutine it counts as a refusal.
type Tracker struct {
	graph *taskGraph
	queue TaskQueue
	// ready holds the tasks that the dispatcher is to submit. It has room for all, so a worker never blocks on it.
	ready chan *task
	// closing ends the watchdog, and background waits for it and for the dispatcher.
	closing    chan struct{}
	background sync.WaitGroup
	closed     bool

	// These count tasks for the watchdog. A task ends after the last op that it has gone on with.
	submitted, begun, ended liveness.Counter
	// bypass says that the task queue has dropped a task. Waiting that long for each further one would be a hang too.
	bypass  atomic.Bool
	failure atomic.Pointer[error] // the task queue's first since the last Wait
	// opCrashed tells the panic of an op, which Submit may run in place, from one of Submit itself.
	opCrashed atomic.Bool
}

// NewTracker returns a tracker of w's ops, which must be closed. If it fails, it has closed the task queue, so a
// [Scheduler]'s Start can return its results as they are.
func NewTracker(w Workload, queue TaskQueue) (*Tracker, error) {
	if queue.Close == nil {
		queue.Close = func() error { return nil }
	}
	if queue.Submit == nil {
		return nil, errors.Join(errors.New("the task queue has no Submit"), queue.Close())
	}
	if err := w.check(); err != nil {
		return nil, errors.Join(err, queue.Close())
	}
	ready := make(chan *task, window)
	graph := newTaskGraph(w, func(t *task) { ready <- t })
	tr := &Tracker{graph: graph, queue: queue, ready: ready, closing: make(chan struct{})}
	for i := range graph.tasks {
		t := &graph.tasks[i]
		t.start = func() {
			if !tr.runOnce(t) {
				tr.fail(errRanTwice)
			}
		}
	}
	tr.background.Go(tr.dispatch)
	tr.background.Go(tr.watch)
	return tr, nil
}

// Push schedules the op with this index.
func (tr *Tracker) Push(op int) {
	if t := tr.graph.push(op); t != nil {
		tr.submit(t)
	}
}

// dispatch submits the tasks that an op's end has made ready. No caller could catch a panic of Submit on this goroutine, so
// that counts as a refusal.
func (tr *Tracker) dispatch() {
	for t := range tr.ready {
		recovered := panics.Try(func() { tr.submit(t) })
		if recovered == nil {
			continue
		}
		if tr.opCrashed.Load() {
			panic(recovered.AsError()) // That op will never end, so to go on would turn its panic into a hang.
		}
		tr.fail(fmt.Errorf("the task queue's Submit has panicked: %w", recovered.AsError()))
		tr.runOnce(t)
	}
}

// submit runs a task itself if the task queue will not, or the ops behind it and Wait would wait for ever.
func (tr *Tracker) submit(t *task) {
	tr.submitted.Increment()
	t.submitted.Store(true) // before bypass is read, so that either this call or the watchdog finds the task
	if tr.bypass.Load() {
		tr.fail(errDropped)
		tr.runOnce(t)
		return
	}
	if err := tr.queue.Submit(t.start); err != nil {
		tr.fail(fmt.Errorf("the task queue refused an op: %w", err))
		tr.runOnce(t)
	}
}

// runOnce runs a task that has been submitted, and returns false if someone else has begun it.
func (tr *Tracker) runOnce(t *task) bool {
	if !t.submitted.CompareAndSwap(true, false) {
		return false
	}
	tr.begun.Increment()
	returned := false
	defer func() {
		if !returned {
			tr.opCrashed.Store(true)
		}
		tr.ended.Increment()
	}()
	tr.graph.runChain(t)
	returned = true
	return true
}

// watch waits for the task queue to drop a task, and then runs all that it has not begun.
func (tr *Tracker) watch() {
	look := func() (progress int64, overdue bool) {
		ended, begun, submitted := tr.ended.Load(), tr.begun.Load(), tr.submitted.Load()
		return ended + submitted, ended == begun && begun < submitted
	}
	if !liveness.Stalls(tr.closing, queuePatience, look) {
		return
	}
	tr.fail(errDropped)
	tr.bypass.Store(true)
	for i := range tr.graph.tasks {
		tr.runOnce(&tr.graph.tasks[i])
	}
}

func (tr *Tracker) fail(err error) { tr.failure.CompareAndSwap(nil, &err) }

func (tr *Tracker) takeFailure() error {
	if tr.failure.Load() == nil {
		return nil
	}
	return *tr.failure.Swap(nil)
}

// Wait returns when every op pushed has ended. Its error is the task queue's first failure since the last Wait.
func (tr *Tracker) Wait() error {
	tr.graph.wait()
	return tr.takeFailure()
}

// Close waits for the ops, and closes the task queue. A second call does nothing.
func (tr *Tracker) Close() error {
	if tr.closed {
		return nil
	}
	tr.closed = true
	err := tr.Wait()
	close(tr.ready)
	close(tr.closing)
	tr.background.Wait()
	closeErr := tr.queue.Close()
	// A task's second run may come as late as the task queue's Close.
	return errors.Join(cmp.Or(err, tr.takeFailure()), closeErr)
}
