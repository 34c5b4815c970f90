package rounds

import "math"

// absence is what a machine knows of the workers that it waits for, and of those that will never come.
type absence struct {
	gone      []error // by worker: why it makes no more requests
	goneCount int

	lastRound int   // no later one can be complete
	whyLast   error // nil until some worker has named a last round

	openRounds    int
	inOpenRounds  []int // by worker: how many of them have its request
	tasksHeldBack int
}

func newAbsence(workers int) absence {
	return absence{gone: make([]error, workers), lastRound: math.MaxInt, inOpenRounds: make([]int, workers)}
}

// Depart says that a worker makes no more requests. The rounds that lack it fail, and it holds no read back.
func (m *Machine[R, W]) Depart(worker int, cause error) {
	if m.gone[worker] == nil {
		m.gone[worker] = cause
		m.goneCount++
		m.reviewWaits()
	}
}

// EndRounds says that some worker takes part in no round after last.
//
// When the workers' negotiation fails, its last decisions may have reached only some of them. Those would otherwise wait
// here for the others.
func (m *Machine[R, W]) EndRounds(last int, cause error) {
	if last < m.lastRound {
		m.lastRound, m.whyLast = last, cause
		m.reviewWaits()
	}
}

func (m *Machine[R, W]) reviewWaits() {
	for _, k := range m.keys {
		if m.openRounds+m.tasksHeldBack == 0 {
			return
		}
		if k.open != nil {
			m.failIfHopeless(k)
		}
		m.letCatchUp(k)
	}
}

// failIfHopeless fails the open round of a key, if a request that it lacks can never come.
func (m *Machine[R, W]) failIfHopeless(k *Key[R, W]) {
	t := k.open
	var cause error
	for worker := 0; m.goneCount > 0 && cause == nil && worker < m.cfg.Workers; worker++ {
		if t.Requests[worker] == nil {
			cause = m.gone[worker]
		}
	}
	if cause == nil && t.serial > m.lastRound {
		cause = m.whyLast
	}
	if cause != nil {
		m.closeRound(k)
		m.fail(t, cause)
	}
}

// Present returns the workers that have not departed.
func (m *Machine[R, W]) Present() (workers []int) {
	for worker, cause := range m.gone {
		if cause == nil {
			workers = append(workers, worker)
		}
	}
	return workers
}

// AllGone tells whether all workers have departed.
func (m *Machine[R, W]) AllGone() bool { return m.goneCount == m.cfg.Workers }

// Awaited returns the workers whose requests some task may be waiting for.
func (m *Machine[R, W]) Awaited() (workers []int) {
	for _, worker := range m.Present() {
		if m.inOpenRounds[worker] < m.openRounds || m.tasksHeldBack > 0 {
			workers = append(workers, worker)
		}
	}
	return workers
}
