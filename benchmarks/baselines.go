package benchmarks

import (
	"sync"

	"github.com/sourcegraph/conc/pool"
)

// GoroutinePerOp starts a goroutine for each op, once its predecessors have ended. It ignores workers, and so uses all
// the cores that GOMAXPROCS allows.
func GoroutinePerOp() Scheduler {
	return Scheduler{"goroutines", func(w Workload, _ int) (Runner, error) {
		graph := newTaskGraph(w, func(t *task) { go t.start() })
		for i := range graph.tasks {
			t := &graph.tasks[i]
			t.start = func() {
				if next := graph.run(t); next != nil {
					graph.release(next)
				}
			}
		}
		return &graphRunner{graph: graph, stop: func() {}}, nil
	}}
}

// ChannelPool counts each op's predecessors down, and sends ready ops to its workers through one channel. A worker goes
// on with one of the ops that it has made ready.
func ChannelPool() Scheduler {
	return Scheduler{"channels", func(w Workload, workers int) (Runner, error) {
		ready := make(chan *task, window) // It has room for all, so a worker never blocks on a send.
		graph := newTaskGraph(w, func(t *task) { ready <- t })
		var running sync.WaitGroup
		for range workers {
			running.Go(func() {
				for t := range ready {
					graph.runChain(t)
				}
			})
		}
		return &graphRunner{graph: graph, stop: func() {
			close(ready)
			running.Wait()
		}}, nil
	}}
}

// ConcPool is a [Tracker] on a pool of sourcegraph/conc, which blocks the pusher of a ready op while all workers are taken.
func ConcPool() Scheduler {
	return Scheduler{"conc", func(w Workload, workers int) (Runner, error) {
		p := pool.New().WithMaxGoroutines(workers)
		return NewTracker(w, TaskQueue{
			Submit: func(task func()) error {
				p.Go(task)
				return nil
			},
			Close: func() error {
				p.Wait()
				return nil
			},
		})
	}}
}

// graphRunner is a baseline whose way to start an op never blocks, so that it needs no dispatcher as a Tracker does.
type graphRunner struct {
	graph *taskGraph
	stop  func()
}

func (r *graphRunner) Push(op int) {
	if t := r.graph.push(op); t != nil {
		r.graph.release(t)
	}
}

func (r *graphRunner) Wait() error {
	r.graph.wait()
	return nil
}

func (r *graphRunner) Close() error {
	r.graph.wait()
	r.stop()
	return nil
}
