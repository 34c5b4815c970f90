package benchmarks

import (
	"errors"
	"io"
	"math"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
)

func runOps(s Scheduler, w Workload, workers, n int) error {
	return withWatchedRunner(s, w, workers, func(wr *watchedRunner) error { return wr.run(n) })
}

// The ops share plain memory, so the race detector sees if a scheduler orders them without synchronizing them.
func TestAnOpSeesWhatItsPredecessorsWrote(t *testing.T) {
	for _, s := range Schedulers() {
		w := Stencil()
		writes := make([]int, w.Vars())
		for i, op := range w.Ops {
			w.Ops[i].Run = func() { writes[op.Writes[0]] = writes[op.Reads[0]] + 1 }
		}
		require.NoError(t, runOps(s, w, 3, 10*len(w.Ops)))
		require.Equal(t, 20, writes[0], s.Name)
	}
}

func TestBaselinesKeepTheOrderWhenTheyReuseTheirTasks(t *testing.T) {
	for _, s := range Schedulers()[1:] {
		require.NoError(t, checkRounds(s, Stencil(), 2, window+window/2), s.Name)
	}
}

func TestNoWorkerWaitsForADependency(t *testing.T) {
	for _, s := range Schedulers() {
		// The first op ends only when the last has run, which needs the worker that the second would hold.
		lastRan := make(chan struct{})
		w := Workload{Ops: []Op{{Writes: []int{0}, Run: func() { <-lastRan }}, {Reads: []int{0}}, {Run: func() { close(lastRan) }}}}
		require.NoError(t, runOps(s, w, 2, 3), s.Name)
	}
}

func TestAnAsyncOpHoldsItsVariablesAndNoWorker(t *testing.T) {
	for _, s := range append(Schedulers(), Replayed(engine.Config{})) {
		inFlight := make(chan func(), 1)
		var landed, sawLanded bool
		w := Workload{Ops: []Op{
			{Writes: []int{0}, Async: func(done func()) { inFlight <- done }},
			{Writes: []int{0}, Async: func(done func()) { done(); sawLanded = landed }},
			{Async: func(done func()) {
				go func() {
					land := <-inFlight
					landed = true
					land()
					done()
				}()
			}},
		}}
		require.NoError(t, runOps(s, w, 1, 3), s.Name)
		require.True(t, sawLanded, s.Name)
	}
}

func TestReadersThatHaveEndedAreForgotten(t *testing.T) {
	g := newTaskGraph(Workload{Ops: []Op{{Reads: []int{0}}, {Writes: []int{0}}}}, nil)
	slow := g.push(0)
	for range 10_000 {
		g.runChain(g.push(0))
	}
	require.Less(t, cap(g.variables[0].readers), 1000)
	require.Nil(t, g.push(1), "the writer follows the reader that has not ended")
	require.NotNil(t, g.run(slow))
}

func TestTasksShareNoCacheLines(t *testing.T) {
	if unsafe.Sizeof(uintptr(0)) == 8 {
		require.EqualValues(t, 128, unsafe.Sizeof(task{}))
		require.EqualValues(t, 128, unsafe.Sizeof(pusherState{}))
	}
}

func TestTrackerReportsARefusalAndDoesNotHang(t *testing.T) {
	var ran atomic.Int64
	w := Fan().Doing(func() { ran.Add(1) })
	tracker, err := NewTracker(w, TaskQueue{Submit: func(func()) error { return io.ErrShortBuffer }})
	require.NoError(t, err)
	for i := range 200 {
		tracker.Push(i % len(w.Ops))
	}
	require.ErrorIs(t, tracker.Wait(), io.ErrShortBuffer)
	require.EqualValues(t, 200, ran.Load())
	require.NoError(t, errors.Join(tracker.Close(), tracker.Close()))
}

func TestNewTrackerClosesTheTaskQueueIfItFails(t *testing.T) {
	queue := TaskQueue{Close: func() error { return io.EOF }}
	_, err := NewTracker(Chain(), queue)
	require.ErrorContains(t, err, "no Submit")
	require.ErrorIs(t, err, io.EOF)

	queue.Submit = func(func()) error { return nil }
	_, err = NewTracker(Workload{}, queue)
	require.ErrorContains(t, err, "has no ops")
	require.ErrorIs(t, err, io.EOF)
}

func TestASubmitThatPanicsOnTheDispatcherIsAnError(t *testing.T) {
	// The second op is made ready by the first one's done, and so is submitted by the dispatcher.
	var finishFirst func()
	ran := false
	w := Workload{Ops: []Op{
		{Writes: []int{0}, Async: func(done func()) { finishFirst = done }},
		{Reads: []int{0}, Run: func() { ran = true }},
	}}
	tracker, err := submitting(func(number int64, task func()) {
		if number == 2 {
			panic("out of slots")
		}
		task()
	}).Start(w, 1)
	require.NoError(t, err)
	tracker.Push(0)
	tracker.Push(1)
	finishFirst()
	require.ErrorContains(t, tracker.Close(), "Submit has panicked: panic: out of slots")
	require.True(t, ran)
}

func TestAVariableWithAHugeNumberIsAnError(t *testing.T) {
	for _, number := range []int{maxVars, math.MaxInt - 1, math.MaxInt} {
		w := Workload{Ops: []Op{{Reads: []int{number}, Writes: []int{0}}}}
		for _, err := range []error{
			errorOf(Measure(ChannelPool(), w, 1, 5)), errorOf(Predict(w.WithWork(ms, Work{}), 1, 5)), errorOf(METG(ChannelPool(), w, 1)),
			errorOf(submitting(nil).Start(w, 1)),
		} {
			require.ErrorContains(t, err, "want numbers below")
		}
	}
}
