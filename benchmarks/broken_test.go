package benchmarks

import (
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/base/race"
)

// scripted is a runner that runs its ops at Wait, in the order that a test gives.
type scripted struct {
	ops     []Op
	pending []int
	arrange func(pending []int) []int
	close   func()
}

func (r *scripted) Push(op int) { r.pending = append(r.pending, op) }

func (r *scripted) Wait() error {
	for _, op := range r.arrange(r.pending) {
		r.ops[op].Run()
	}
	r.pending = r.pending[:0]
	return nil
}

func (r *scripted) Close() error {
	if r.close != nil {
		r.close()
	}
	return nil
}

func arranging(arrange func(pending []int) []int) Scheduler {
	return Scheduler{"scripted", func(w Workload, _ int) (Runner, error) {
		return &scripted{ops: w.Ops, arrange: arrange}, nil
	}}
}

func inOrder(pending []int) []int { return pending }

// submitting is a Tracker on a task queue that hands each task to submit, with its number.
func submitting(submit func(number int64, task func())) Scheduler {
	return Scheduler{"task queue", func(w Workload, _ int) (Runner, error) {
		var tasks atomic.Int64
		return NewTracker(w, TaskQueue{Submit: func(task func()) error {
			submit(tasks.Add(1), task)
			return nil
		}})
	}}
}

// measurements has every function that measures, each on a workload that has an order unless it is WakeLatency.
var measurements = map[string]func(s Scheduler) error{
	"CheckOrder":   func(s Scheduler) error { return CheckOrder(s, Fan(), 2, 200) },
	"Measure":      func(s Scheduler) error { return errorOf(Measure(s, Fan(), 2, 200)) },
	"WakeLatency":  func(s Scheduler) error { return errorOf(WakeLatency(s, 2, 5)) },
	"METG":         func(s Scheduler) error { return errorOf(METG(s, Fan(), 2)) },
	"MeasureCurve": func(s Scheduler) error { return errorOf(MeasureCurve(s, Fan(), 2, Work{})) },
	"Compare":      func(s Scheduler) error { return Compare(io.Discard, Fan(), 2, 200, s) },
	"Benchmark":    func(s Scheduler) error { return benchmarkRounds(&testing.B{N: 1}, s, Fan(), 2) },
}

func errorOf[T any](_ T, err error) error { return err }

func TestAWrongSchedulerFailsEveryMeasurement(t *testing.T) {
	dropThird := func(number int64, task func()) {
		if number != 3 {
			task()
		}
	}
	for _, c := range []struct {
		name string
		s    Scheduler
		want string
	}{
		{"drops all", arranging(func([]int) []int { return nil }), "dropped ops"},
		{"drops the last", arranging(func(p []int) []int { return p[:len(p)-1] }), "dropped ops"},
		{"repeats", arranging(func(p []int) []int { return append(p, p[0]) }), "more often than it was pushed"},
		{"panics", arranging(func([]int) []int { panic("out of slots") }), "panicked: panic: out of slots"},
		{"exits", arranging(func([]int) []int { runtime.Goexit(); return nil }), "Goexit"},
		{"has no runner", Scheduler{"nil", func(Workload, int) (Runner, error) { return nil, nil }}, "no runner"},
		{"task queue drops", submitting(dropThird), "the task queue dropped an op"},
		{"task queue drops all", submitting(func(int64, func()) {}), "the task queue dropped an op"},
		{"task queue repeats", submitting(func(_ int64, task func()) { task(); task() }), "more often than it was submitted"},
	} {
		t.Run(c.name, func(t *testing.T) {
			for name, measure := range measurements {
				synctest.Test(t, func(t *testing.T) { require.ErrorContains(t, measure(c.s), c.want, name) })
			}
		})
	}
}

func TestAWrongOrderFailsEveryMeasurementThatHasOne(t *testing.T) {
	reversed := arranging(func(pending []int) []int {
		slices.Reverse(pending)
		return pending
	})
	for name, measure := range measurements {
		if name != "WakeLatency" {
			require.ErrorContains(t, measure(reversed), "out of order", name)
		}
	}
}

func TestAHangFailsEveryMeasurement(t *testing.T) {
	for name, measure := range measurements {
		synctest.Test(t, func(t *testing.T) {
			testEnded := make(chan struct{})
			defer close(testEnded)
			require.ErrorContains(t, measure(arranging(func([]int) []int { <-testEnded; return nil })), "hangs", name)

			err := measure(Scheduler{"close", func(w Workload, _ int) (Runner, error) {
				return &scripted{arrange: func([]int) []int { return nil }, close: func() { <-testEnded }}, nil
			}})
			require.ErrorContains(t, err, "dropped ops", name)
			require.ErrorContains(t, err, "Close has not returned", name)
		})
	}
}

func TestADropInTheTimedRunAloneIsSeen(t *testing.T) {
	for _, w := range []Workload{Chain(), Chain().Doing(func() {})} {
		s := Scheduler{"tires", func(w Workload, _ int) (Runner, error) {
			waits := 0
			return &scripted{ops: w.Ops, arrange: func(pending []int) []int {
				waits++
				return pending[waits-1:]
			}}, nil
		}}
		require.ErrorContains(t, errorOf(Measure(s, w, 1, 10)), "it ran 19 of 20 ops")
	}
}

func TestAnOpThatRunsAgainAtCloseIsSeen(t *testing.T) {
	s := Scheduler{"late", func(w Workload, _ int) (Runner, error) {
		return &scripted{ops: w.Ops, arrange: inOrder, close: w.Ops[0].Run}, nil
	}}
	require.ErrorContains(t, errorOf(WakeLatency(s, 1, 1)), "2 runs for 1 pushes")
}

func TestAWaitThatIgnoresDoneIsSeen(t *testing.T) {
	s := Scheduler{"hasty", func(w Workload, _ int) (Runner, error) {
		hasty := Op{Run: func() { w.Ops[0].Async(func() {}) }}
		return &scripted{ops: []Op{hasty}, arrange: inOrder}, nil
	}}
	neverDone := Workload{Ops: []Op{{Async: func(func()) {}}}}
	require.ErrorContains(t, runOps(s, neverDone, 1, 1), "its Wait returned before they had ended")
}

func TestALongOpIsNoHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := Workload{Ops: []Op{
			{Run: func() { <-time.After(time.Minute) }},
			{Async: func(done func()) { time.AfterFunc(2*time.Minute, done) }, Writes: []int{0}},
			{Reads: []int{0}},
		}}
		// With one worker, conc keeps the second task waiting for the whole of the first.
		for _, s := range []Scheduler{Engine(engine.Config{StallWarning: -1}), ConcPool()} {
			require.NoError(t, errorOf(Measure(s, w, 1, 3)), s.Name)
		}
	})
}

func TestTrackerRunsEachOpOnceWhateverItsTaskQueueDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran atomic.Int64
		var running sync.WaitGroup
		defer running.Wait()
		w := Stencil().Doing(func() { ran.Add(1) })
		tracker, err := submitting(func(number int64, task func()) {
			for range number % 3 {
				running.Go(task)
			}
		}).Start(w, 1)
		require.NoError(t, err)
		for i := range 1000 {
			tracker.Push(i % len(w.Ops))
		}
		require.ErrorContains(t, tracker.Close(), "the task queue")
		require.EqualValues(t, 1000, ran.Load())
	})
}

func TestCountingAllocatesNothing(t *testing.T) {
	if race.Enabled {
		t.Skip("under the race detector, a sync.Pool drops what it is given")
	}
	var counts tally
	w := counts.counting(Workload{Ops: []Op{{}, {Run: func() {}}, {Async: func(done func()) { done() }}}})
	require.Zero(t, testing.AllocsPerRun(100, func() {
		w.Ops[0].Run()
		w.Ops[1].Run()
		w.Ops[2].Async(func() {})
	}))
}

// fifoPool knows no dependencies. Its first worker has a head start, as when the others are slow to wake.
type fifoPool struct {
	ops     []Op
	workers int
	queue   chan func()
}

func (p *fifoPool) Push(op int)  { p.queue <- p.ops[op].Run }
func (p *fifoPool) Close() error { return nil }

func (p *fifoPool) Wait() error {
	close(p.queue)
	var workers sync.WaitGroup
	for i := range p.workers {
		workers.Go(func() {
			time.Sleep(time.Duration(i) * 100 * time.Microsecond)
			for run := range p.queue {
				run()
			}
		})
	}
	workers.Wait()
	p.queue = make(chan func(), cap(p.queue))
	return nil
}

func TestAPoolThatIgnoresDependenciesIsFound(t *testing.T) {
	s := Scheduler{"fifo", func(w Workload, workers int) (Runner, error) {
		return &fifoPool{ops: w.Ops, workers: workers, queue: make(chan func(), 100)}, nil
	}}
	oneEdge := Workload{Name: "a writer after a reader", Ops: make([]Op, 100)}
	oneEdge.Ops[37].Reads, oneEdge.Ops[90].Writes = []int{0}, []int{0}
	synctest.Test(t, func(t *testing.T) {
		for _, w := range []Workload{Chain(), Fan(), Stencil(), FFT(16, 100), Tree(16, 100), oneEdge} {
			require.ErrorContains(t, errorOf(Measure(s, w, 2, 100)), "out of order", w.Name)
			require.NoError(t, errorOf(Measure(s, w, 1, 100)), "one worker keeps the order")
		}
	})
}

func TestOnlyTheCheckHoldsOpsAndOnlyAFew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		result, err := Measure(arranging(inOrder), Chain(), 1, orderCheckOps)
		require.NoError(t, err)
		require.Zero(t, result.NsPerOp)
		require.LessOrEqual(t, time.Since(start), 2*heldOps*holdTime)
	})
}
