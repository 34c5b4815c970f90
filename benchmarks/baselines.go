package benchmarks

import (
	"sync"
	"sync/atomic"

	"github.com/sourcegraph/conc/pool"
)

// tracker finds each op's predecessors, as the baselines' users would have to.
type tracker[T any] struct {
	ops     []Op
	writers []*T
	readers [][]*T
}

func newTracker[T any](w Workload) tracker[T] {
	return tracker[T]{w.Ops, make([]*T, w.Vars()), make([][]*T, w.Vars())}
}

// add enters task as the given op, and calls follow for each task that it must follow.
func (t *tracker[T]) add(op int, task *T, follow func(*T)) {
	for _, v := range t.ops[op].Reads {
		if t.writers[v] != nil {
			follow(t.writers[v])
		}
		t.readers[v] = append(t.readers[v], task)
	}
	for _, v := range t.ops[op].Writes {
		if len(t.readers[v]) == 0 && t.writers[v] != nil {
			follow(t.writers[v])
		}
		for _, reader := range t.readers[v] {
			follow(reader)
		}
		t.writers[v], t.readers[v] = task, t.readers[v][:0]
	}
}

// GoroutinePerOp starts a goroutine for each op, which waits on its predecessors' channels. It ignores workers.
func GoroutinePerOp() Scheduler {
	return Scheduler{"goroutines", func(w Workload, _ int) (Runner, error) {
		return &waitingRunner{tracker: newTracker[chan struct{}](w), start: func(task func()) { go task() }, stop: func() {}}, nil
	}}
}

// ConcPool is GoroutinePerOp on a pool of sourcegraph/conc, which blocks the pusher while all workers are taken.
func ConcPool() Scheduler {
	return Scheduler{"conc", func(w Workload, workers int) (Runner, error) {
		p := pool.New().WithMaxGoroutines(workers)
		return &waitingRunner{tracker: newTracker[chan struct{}](w), start: p.Go, stop: p.Wait}, nil
	}}
}

type waitingRunner struct {
	tracker[chan struct{}]
	start   func(task func())
	stop    func()
	pending sync.WaitGroup
}

func (r *waitingRunner) Push(op int) {
	done, run := make(chan struct{}), r.ops[op].Run
	var after []chan struct{}
	r.add(op, &done, func(c *chan struct{}) { after = append(after, *c) })
	r.pending.Add(1)
	r.start(func() {
		for _, c := range after {
			<-c
		}
		if run != nil {
			run()
		}
		close(done)
		r.pending.Done()
	})
}

func (r *waitingRunner) Wait() error {
	r.pending.Wait()
	return nil
}

func (r *waitingRunner) Close() error {
	r.stop()
	return r.Wait()
}

// ChannelPool counts each op's predecessors down, and sends ready ops to its workers through one channel.
func ChannelPool() Scheduler {
	const maxPending = 1 << 16 // as the engine's, and so that a send of a ready op never blocks
	return Scheduler{"channels", func(w Workload, workers int) (Runner, error) {
		r := &channelRunner{tracker: newTracker[task](w), ready: make(chan *task, maxPending), room: make(chan struct{}, maxPending)}
		for range workers {
			r.workers.Go(r.work)
		}
		return r, nil
	}}
}

type channelRunner struct {
	tracker[task]
	ready            chan *task
	room             chan struct{}
	pending, workers sync.WaitGroup
}

type task struct {
	run        func()
	waits      atomic.Int32
	mu         sync.Mutex
	ended      bool
	successors []*task
}

func (r *channelRunner) Push(op int) {
	r.room <- struct{}{}
	r.pending.Add(1)
	t := &task{run: r.ops[op].Run}
	t.waits.Store(1)
	r.add(op, t, func(before *task) {
		before.mu.Lock()
		defer before.mu.Unlock()
		if !before.ended {
			t.waits.Add(1)
			before.successors = append(before.successors, t)
		}
	})
	r.arrive(t)
}

func (r *channelRunner) arrive(t *task) {
	if t.waits.Add(-1) == 0 {
		r.ready <- t
	}
}

func (r *channelRunner) work() {
	for t := range r.ready {
		if t.run != nil {
			t.run()
		}
		t.mu.Lock()
		successors := t.successors
		t.ended, t.successors = true, nil
		t.mu.Unlock()
		for _, s := range successors {
			r.arrive(s)
		}
		<-r.room
		r.pending.Done()
	}
}

func (r *channelRunner) Wait() error {
	r.pending.Wait()
	return nil
}

func (r *channelRunner) Close() error {
	r.pending.Wait()
	close(r.ready)
	r.workers.Wait()
	return nil
}
