package simulate

import "time"

// Task holds a worker of its pool for OnWorker, and ends Afterwards later.
type Task struct {
	OnWorker, Afterwards time.Duration
	Priority             int
	// Pool is an index into the sizes of the pools.
	Pool int
	// Successors has the indices of the later tasks that start only after this one has ended. It may name one twice.
	Successors []int
}

// Run returns the moment at which the last task ends. A worker that is free takes the ready task of its pool with the
// highest priority, and of those the first. Every pool must have a worker.
func Run(tasks []Task, poolSizes []int) time.Duration {
	s := simulation{tasks: tasks, waits: make([]int, len(tasks)), pools: make([]pool, len(poolSizes))}
	s.events.less = func(a, b event) bool { return a.at < b.at }
	runsFirst := func(a, b int) bool {
		if tasks[a].Priority != tasks[b].Priority {
			return tasks[a].Priority > tasks[b].Priority
		}
		return a < b
	}
	for i, size := range poolSizes {
		s.pools[i] = pool{free: size, ready: queue[int]{less: runsFirst}}
	}
	for i := range tasks {
		for _, successor := range tasks[i].Successors {
			s.waits[successor]++
		}
	}
	for i, waits := range s.waits {
		if waits == 0 {
			s.makeReady(i)
		}
	}

	for s.startTasks(); s.events.Len() > 0; s.startTasks() {
		// All that happens at one moment comes before the next choice, or a worker might miss a task of higher priority.
		s.now = s.events.items[0].at
		for s.events.Len() > 0 && s.events.items[0].at == s.now {
			s.handle(s.events.take())
		}
	}
	return s.now
}

type simulation struct {
	tasks []Task
	waits []int // for each task, the predecessors that have not ended
	pools []pool
	// changed has the pools that have got a task or a worker at this moment, so that no step looks at all pools.
	changed []*pool
	events  queue[event]
	now     time.Duration
}

type pool struct {
	free  int
	ready queue[int]
}

type event struct {
	at   time.Duration
	task int
	// ends is false when the task gives up its worker, and true when it releases its successors.
	ends bool
}

func (s *simulation) makeReady(task int) {
	p := &s.pools[s.tasks[task].Pool]
	p.ready.add(task)
	s.changed = append(s.changed, p)
}

func (s *simulation) startTasks() {
	for _, p := range s.changed {
		for ; p.free > 0 && p.ready.Len() > 0; p.free-- {
			task := p.ready.take()
			s.events.add(event{at: s.now + s.tasks[task].OnWorker, task: task})
		}
	}
	s.changed = s.changed[:0]
}

func (s *simulation) handle(e event) {
	task := &s.tasks[e.task]
	if !e.ends {
		p := &s.pools[task.Pool]
		p.free++
		s.changed = append(s.changed, p)
		s.events.add(event{at: s.now + task.Afterwards, task: e.task, ends: true})
		return
	}
	for _, successor := range task.Successors {
		s.waits[successor]--
		if s.waits[successor] == 0 {
			s.makeReady(successor)
		}
	}
}
