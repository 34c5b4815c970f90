package rounds

import (
	"fmt"
	"slices"

	"github.com/varflow/varflow/internal/base/runq"
	"github.com/varflow/varflow/internal/comm/wire"
)

// Config sets a machine up.
type Config[R, W any] struct {
	Workers int
	// Room is the most that tasks hold at once, unless one alone needs more.
	Room int
	// MaxApplies is the most tasks that Apply at once, so that the shell can keep a runner for other steps. 0 means no bound.
	MaxApplies int
	// MaxStaleness holds a read back while another worker is more than so many pushes behind. 0 means no bound.
	MaxStaleness int
	// Plan is given each task once it has all its requests. It sets the task's Work, and must not call the machine.
	Plan func(t *Task[R, W]) (Cost, error)
	// Opened, if set, is given each task with its first request. It must not call the machine.
	Opened func(t *Task[R, W])
}

// Machine is the state of one server. Its events are Arrive, Done, Again, Count, Depart and EndRounds. After each, the shell
// takes the tasks that have become due from Next.
type Machine[R, W any] struct {
	cfg   Config[R, W]
	keys  []*Key[R, W]
	tasks int // that have not ended
	due   runq.Heap[Task[R, W]]

	roomInUse int
	wantRoom  runq.Heap[Task[R, W]]

	applies   int                   // that are due or running
	wantApply runq.Heap[Task[R, W]] // these have their keys

	absence
}

// New returns a machine with no keys.
func New[R, W any](cfg Config[R, W]) *Machine[R, W] {
	return &Machine[R, W]{cfg: cfg, absence: newAbsence(cfg.Workers)}
}

// NewKey returns the state for one more key.
func (m *Machine[R, W]) NewKey() *Key[R, W] {
	k := new(Key[R, W])
	if m.cfg.MaxStaleness > 0 {
		k.clocks = make([]int, m.cfg.Workers)
	}
	m.keys = append(m.keys, k)
	return k
}

// Next returns the most urgent task whose step is due, or nil. The shell must report that step with Done or Again.
func (m *Machine[R, W]) Next() *Task[R, W] { return m.due.Pop(runq.Lowest) }

// HasDue tells whether Next would return a task.
func (m *Machine[R, W]) HasDue() bool { return !m.due.Empty() }

// Idle tells whether every request has been answered.
func (m *Machine[R, W]) Idle() bool { return m.tasks == 0 }

// Arrive takes a request for a key.
func (m *Machine[R, W]) Arrive(k *Key[R, W], r *Request[R]) {
	switch open := k.open; {
	case m.gone[r.Worker] != nil:
		// The news of its loss has overtaken it, so its round may have failed already, and must not open again.
		m.fail(m.newTask(k, r), m.gone[r.Worker])
	case r.Serial == 0:
		m.begin(m.newTask(k, r))
	case open != nil && (open.serial != r.Serial || open.Requests[r.Worker] != nil):
		m.fail(m.newTask(k, r), fmt.Errorf("a request for round %d came during round %d: %w", r.Serial, open.serial, wire.ErrMalformed))
	default:
		m.collect(k, r)
	}
}

func (m *Machine[R, W]) newTask(k *Key[R, W], r *Request[R]) *Task[R, W] {
	m.tasks++
	t := &Task[R, W]{key: k, priority: r.Priority}
	t.Requests = append(t.fewRequests[:0], r)
	if m.cfg.Opened != nil {
		m.cfg.Opened(t)
	}
	return t
}

// collect adds a request to its round. A key has one open round at most, since a worker's next waits for this one's answer.
func (m *Machine[R, W]) collect(k *Key[R, W], r *Request[R]) {
	if k.open == nil {
		m.openRound(k, r)
	}
	t := k.open
	t.Requests[r.Worker] = r
	t.missing--
	t.priority = max(t.priority, r.Priority)
	m.inOpenRounds[r.Worker]++
	if t.missing == 0 {
		m.closeRound(k)
		m.begin(t)
	} else {
		m.failIfHopeless(k)
	}
}

// openRound begins the round of its first request, with an empty place for each worker.
func (m *Machine[R, W]) openRound(k *Key[R, W], first *Request[R]) {
	t := m.newTask(k, first)
	t.Requests = slices.Grow(t.Requests[:0], m.cfg.Workers)[:m.cfg.Workers]
	clear(t.Requests)
	t.missing, t.serial = m.cfg.Workers, first.Serial
	k.open = t
	m.openRounds++
}

// closeRound ends the collecting of a key's round.
func (m *Machine[R, W]) closeRound(k *Key[R, W]) {
	t := k.open
	k.open = nil
	m.openRounds--
	present := t.Requests[:0]
	for worker, r := range t.Requests {
		if r != nil {
			m.inOpenRounds[worker]--
			present = append(present, r)
		}
	}
	t.Requests = present
}

// begin takes a task that has all its requests.
func (m *Machine[R, W]) begin(t *Task[R, W]) {
	var err error
	t.cost, err = m.cfg.Plan(t)
	switch {
	case err != nil:
		m.countPushes(t)
		m.fail(t, err)
	case t.writes() || !m.tryHoldBack(t):
		m.awaitRoom(t)
	}
}

func (m *Machine[R, W]) awaitRoom(t *Task[R, W]) {
	if t.cost.Room == 0 { // It need not stand in line behind large ones.
		m.gather(t)
		return
	}
	m.wantRoom.Push(t, int64(t.priority))
	m.grantRoom()
}

func (m *Machine[R, W]) grantRoom() {
	for t := m.wantRoom.Peek(); t != nil; t = m.wantRoom.Peek() {
		if m.roomInUse > 0 && m.roomInUse+t.cost.Room > m.cfg.Room {
			return
		}
		m.wantRoom.Pop(runq.Lowest)
		m.roomInUse += t.cost.Room
		t.hasRoom = true
		m.gather(t)
	}
}

func (m *Machine[R, W]) gather(t *Task[R, W]) {
	if t.cost.Gathers {
		m.makeDue(t, Gather)
	} else {
		m.afterGather(t)
	}
}

func (m *Machine[R, W]) afterGather(t *Task[R, W]) {
	if t.writes() {
		m.awaitKey(t, Apply)
	} else {
		m.awaitKey(t, Answer)
	}
}

func (m *Machine[R, W]) awaitKey(t *Task[R, W], step Step) {
	t.Step = step
	if k := t.key; len(k.waiting) > 0 || !m.tryTakeKey(t) {
		k.waiting = append(k.waiting, t)
	}
}

// tryTakeKey makes a task's step due, if its key is free for that.
func (m *Machine[R, W]) tryTakeKey(t *Task[R, W]) bool {
	switch k := t.key; {
	case k.writing, t.Step == Apply && k.readers > 0:
		return false
	case t.Step == Apply:
		k.writing = true
	default:
		k.readers++
	}
	t.hasKey = true
	if t.Step == Apply {
		m.startApply(t)
	} else {
		m.makeDue(t, Answer)
	}
	return true
}

// startApply makes an Apply due, or has it wait until another has ended.
func (m *Machine[R, W]) startApply(t *Task[R, W]) {
	if m.cfg.MaxApplies > 0 && m.applies == m.cfg.MaxApplies {
		m.wantApply.Push(t, int64(t.priority))
		return
	}
	m.applies++
	m.makeDue(t, Apply)
}

func (m *Machine[R, W]) endApply() {
	m.applies--
	if next := m.wantApply.Pop(runq.Lowest); next != nil {
		m.startApply(next)
	}
}

func (m *Machine[R, W]) makeDue(t *Task[R, W], step Step) {
	t.Step = step
	m.due.Push(t, int64(t.priority))
}

func (m *Machine[R, W]) fail(t *Task[R, W], err error) {
	t.Err = err
	m.makeDue(t, Answer)
}

// Again makes a task's step due once more, as when some of the data that it gathers has come.
func (m *Machine[R, W]) Again(t *Task[R, W]) { m.makeDue(t, t.Step) }

// Done takes the outcome of a task's step.
func (m *Machine[R, W]) Done(t *Task[R, W], err error) {
	if t.Step == Gather && err == nil {
		m.afterGather(t)
		return
	}
	m.release(t)
	if t.Step == Answer {
		m.tasks--
		return
	}
	m.countPushes(t)
	switch {
	case err != nil:
		m.fail(t, err)
	case !t.reads():
		m.makeDue(t, Answer)
	case !m.tryHoldBack(t):
		m.awaitKey(t, Answer)
	}
}

// release passes on the room and the key that a task holds.
func (m *Machine[R, W]) release(t *Task[R, W]) {
	if k := t.key; t.hasKey {
		t.hasKey = false
		if t.Step == Apply {
			k.writing = false
			m.endApply()
		} else {
			k.readers--
		}
		for len(k.waiting) > 0 && m.tryTakeKey(k.waiting[0]) {
			k.waiting[0] = nil
			k.waiting = k.waiting[1:]
		}
	}
	if t.hasRoom {
		t.hasRoom = false
		m.roomInUse -= t.cost.Room
		m.grantRoom()
	}
}
