package benchmarks

import (
	"slices"
	"sync"
	"sync/atomic"
)

// window is how far the pusher may run ahead of the oldest op that has not ended. It is the engine's default MaxPending.
const window = 1 << 16

// taskGraph orders ops by their variables, for the baselines and for [Tracker]. It tells when an op is ready, and leaves
// it to its owner to run it, so no worker ever waits for a dependency.
//
// Pushes are numbered from 1, and push n lives in tasks[n%window]. The pusher takes a place again only when its task has
// ended. That one rule bounds the memory, spares an allocation for each op, and lets ops end without touching a counter
// that all workers share.
//
// Only the pusher calls push and wait. Any goroutine may call run, for a task that is ready.
type taskGraph struct {
	ops   []Op
	tasks []task
	// release is given each task that an op's end has made ready. It must not block.
	release func(*task)
	// wakeUp tells the pusher that the task which it awaits has ended.
	wakeUp chan struct{}

	*pusherState
}

// pusherState is allocated apart, since the workers would otherwise lose their copy of the graph's fields at every push.
type pusherState struct {
	variables []variable
	// All pushes before oldest have ended, and next is the number of the coming one.
	oldest, next uint64
	_            [88]byte // fills two cache lines
}

// variable holds the numbers of the pushes that a later user may have to follow.
type variable struct {
	writer  uint64
	readers []uint64
}

type task struct {
	op *Op
	// start is for the owner of the graph, who makes it once so that handing a task over allocates nothing.
	start func()
	// waits counts the predecessors that have not ended. They may count it down before the pusher has added them, so it
	// is negative meanwhile, and whoever brings it to zero has made the task ready.
	waits atomic.Int32
	ended atomic.Bool // set under mu

	mu      sync.Mutex
	awaited bool
	// submitted is for a Tracker, and says that its task queue has been given the task and has not begun it.
	submitted  atomic.Bool
	successors []*task
	inline     [7]*task // backs successors, and rounds a task up to two cache lines
	// nextReady links the tasks that one end has made ready.
	nextReady *task
}

func newTaskGraph(w Workload, release func(*task)) *taskGraph {
	return &taskGraph{
		ops: w.Ops, tasks: make([]task, window), release: release, wakeUp: make(chan struct{}, 1),
		pusherState: &pusherState{variables: make([]variable, w.Vars()), oldest: 1, next: 1},
	}
}

func (g *taskGraph) task(push uint64) *task { return &g.tasks[push%window] }

func (g *taskGraph) hasEnded(push uint64) bool { return push < g.oldest || g.task(push).ended.Load() }

// push enters an op. It returns the op's task if that is ready now, and otherwise nil.
func (g *taskGraph) push(op int) *task {
	if g.next-g.oldest == window {
		// Waiting for a single place would wake the pusher once for each op.
		g.waitBefore(g.oldest + window/4)
	}
	self, t := g.next, g.task(g.next)
	g.next++
	t.op, t.successors = &g.ops[op], t.inline[:0]
	t.ended.Store(false)

	var predecessors int32
	for _, index := range t.op.Reads {
		v := &g.variables[index]
		predecessors += g.follow(t, v.writer)
		g.addReader(v, self)
	}
	for _, index := range t.op.Writes {
		v := &g.variables[index]
		if len(v.readers) == 0 { // Otherwise the readers follow the writer already.
			predecessors += g.follow(t, v.writer)
		}
		for _, reader := range v.readers {
			predecessors += g.follow(t, reader)
		}
		v.writer, v.readers = self, v.readers[:0]
	}
	if predecessors == 0 || t.waits.Add(predecessors) == 0 {
		return t
	}
	return nil
}

// follow makes t a successor of an earlier push, and returns the number of edges that this has added.
func (g *taskGraph) follow(t *task, push uint64) int32 {
	if g.hasEnded(push) {
		return 0
	}
	before := g.task(push)
	// Only the pusher changes the list, so it may read it with no lock.
	if n := len(before.successors); n > 0 && before.successors[n-1] == t {
		return 0
	}
	before.mu.Lock()
	defer before.mu.Unlock()
	if before.ended.Load() {
		return 0
	}
	before.successors = append(before.successors, t)
	return 1
}

// addReader forgets the readers that have ended whenever the list is full, or a variable that is never written would
// keep them all.
func (g *taskGraph) addReader(v *variable, push uint64) {
	const fewReaders = 128
	if len(v.readers) == cap(v.readers) && len(v.readers) >= fewReaders {
		v.readers = slices.DeleteFunc(v.readers, g.hasEnded)
		// With as much room as there are readers left, the next search is paid for by the pushes before it.
		v.readers = slices.Grow(v.readers, len(v.readers))
	}
	v.readers = append(v.readers, push)
}

// wait returns when all ops have ended.
func (g *taskGraph) wait() { g.waitBefore(g.next) }

// waitBefore returns when all pushes with a lower number have ended. It begins with the newest, which tends to end last,
// so it seldom sleeps twice.
func (g *taskGraph) waitBefore(limit uint64) {
	for push := limit - 1; push >= g.oldest; push-- {
		if !g.hasEnded(push) && g.task(push).await() {
			<-g.wakeUp
		}
	}
	g.oldest = limit
}

// await asks for a wake-up at the task's end, and tells whether one will come.
func (t *task) await() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended.Load() {
		return false
	}
	t.awaited = true
	return true
}

// runChain runs t, and goes on with one successor for as long as an end makes any ready. That spares a hand-over, and
// finds the data in this core's cache.
func (g *taskGraph) runChain(t *task) {
	for t != nil {
		t = g.run(t)
	}
}

// run runs a task that is ready. Of the tasks that become ready, it returns the first and releases the others.
func (g *taskGraph) run(t *task) (next *task) {
	switch {
	case t.op.Run != nil:
		t.op.Run()
	case t.op.Async != nil:
		// The op ends when Async has returned and done has been called, whichever comes last.
		t.waits.Store(2)
		t.op.Async(func() {
			if t.waits.Add(-1) == 0 {
				g.releaseAll(g.end(t))
			}
		})
		if t.waits.Add(-1) != 0 {
			return nil
		}
	}
	next = g.end(t)
	if next != nil {
		g.releaseAll(next.nextReady)
	}
	return next
}

// end returns the list of the tasks that have waited only for t.
func (g *taskGraph) end(t *task) (ready *task) {
	t.mu.Lock()
	for _, successor := range slices.Backward(t.successors) {
		if successor.waits.Add(-1) == 0 {
			successor.nextReady, ready = ready, successor
		}
	}
	awaited := t.awaited
	t.awaited = false
	t.ended.Store(true) // From here on the pusher may take the task's place again.
	t.mu.Unlock()
	if awaited {
		g.wakeUp <- struct{}{}
	}
	return ready
}

func (g *taskGraph) releaseAll(list *task) {
	for list != nil {
		t := list
		list = t.nextReady // A task that has been released may end and be reused at once.
		g.release(t)
	}
}
