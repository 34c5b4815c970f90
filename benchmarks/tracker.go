package benchmarks

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
)

// Executor is a pool of goroutines that knows nothing of dependencies, such as an errgroup or a pool of ants.
type Executor struct {
	// Submit has task run once, on any goroutine. It may block until a worker is free, and two goroutines may call it
	// at once. An error says that task will not run.
	Submit func(task func()) error
	// Close frees the pool, after the last op has ended. It may be nil.
	Close func() error
}

// Tracker is a [Runner] that tracks the dependencies of a workload's ops, and has an [Executor] run them.
//
// It submits an op only when that is ready, and never from one of the executor's workers, so a pool of any size whose
// Submit blocks cannot deadlock. A task goes on with one of the ops that its own has made ready, and the others are
// submitted. Push blocks while it is 65,536 ops ahead of the oldest that has not ended.
//
// It runs async ops, and ignores priorities and pools.
type Tracker struct {
	graph    *taskGraph
	executor Executor
	// ready holds the tasks that the dispatcher is to submit. It has room for all, so a worker never blocks on it.
	ready      chan *task
	dispatcher sync.WaitGroup
	refusal    atomic.Pointer[error] // the first error of Submit
	closed     bool
}

// NewTracker returns a tracker of w's ops, which must be closed. If it fails, it has closed the executor, so a
// [Scheduler]'s Start can return its results as they are.
func NewTracker(w Workload, executor Executor) (*Tracker, error) {
	if executor.Close == nil {
		executor.Close = func() error { return nil }
	}
	if executor.Submit == nil {
		return nil, errors.Join(errors.New("the executor has no Submit"), executor.Close())
	}
	if err := w.check(); err != nil {
		return nil, errors.Join(err, executor.Close())
	}
	ready := make(chan *task, window)
	graph := newTaskGraph(w, func(t *task) { ready <- t })
	for i := range graph.tasks {
		t := &graph.tasks[i]
		t.start = func() { graph.runChain(t) }
	}
	tr := &Tracker{graph: graph, executor: executor, ready: ready}
	tr.dispatcher.Go(func() {
		for t := range ready {
			tr.submit(t)
		}
	})
	return tr, nil
}

// Push schedules the op with this index.
func (tr *Tracker) Push(op int) {
	if t := tr.graph.push(op); t != nil {
		tr.submit(t)
	}
}

// submit runs a task itself if the executor refuses it, or the ops behind it and Wait would wait for ever.
func (tr *Tracker) submit(t *task) {
	if err := tr.executor.Submit(t.start); err != nil {
		refusal := fmt.Errorf("the executor refused an op: %w", err)
		tr.refusal.CompareAndSwap(nil, &refusal)
		t.start()
	}
}

// Wait returns when every op pushed has ended. Its error is the first that Submit has returned since the last Wait.
func (tr *Tracker) Wait() error {
	tr.graph.wait()
	if tr.refusal.Load() != nil {
		return *tr.refusal.Swap(nil)
	}
	return nil
}

// Close waits for the ops, and closes the executor. A second call does nothing.
func (tr *Tracker) Close() error {
	if tr.closed {
		return nil
	}
	tr.closed = true
	err := tr.Wait()
	close(tr.ready)
	tr.dispatcher.Wait()
	return errors.Join(err, tr.executor.Close())
}
