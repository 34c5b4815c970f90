package rounds

// Request is what the machine needs to know of a request. R is what the shell keeps with it.
type Request[R any] struct {
	Worker int
	// Serial is the number of the use that the workers have agreed on. With 0 the request waits for no others.
	Serial   int
	Priority int
	// Clock counts the worker's pushes to the key, with this request if it is one.
	Clock int
	// Writes says that it changes the key, and Reads that it is answered from the key.
	Writes, Reads bool
	// Restarts says that the clocks of the key begin anew, as they do at an Init.
	Restarts bool

	Value R
}

// Step is something that the shell does for a task.
type Step uint8

const (
	// Gather fetches the requests' data. It does not touch the key.
	Gather Step = iota
	// Apply changes the key, which the task has to itself.
	Apply
	// Answer replies to each request, with the task's Err if it has one. Otherwise it may read the key, if some request Reads.
	Answer
)

// Task is the requests that are served together. W is the shell's work on them.
type Task[R, W any] struct {
	// Requests are in the order of their workers. A round that has failed may lack some.
	Requests []*Request[R]
	Work     W
	Step     Step
	Err      error

	key         *Key[R, W]
	missing     int // requests, of a round that is being collected
	serial      int
	priority    int
	cost        Cost
	hasRoom     bool
	hasKey      bool
	fewRequests [2]*Request[R] // the memory of Requests, if they fit
}

// Cost is what a task needs before it can touch its key.
type Cost struct {
	// Room is the bytes of memory that it holds from Gather until its Apply has ended, or else its Answer.
	Room int
	// Gathers says that it has data to fetch.
	Gathers bool
}

func (t *Task[R, W]) writes() bool { return t.Requests[0].Writes }

func (t *Task[R, W]) reads() bool {
	for _, r := range t.Requests {
		if r.Reads {
			return true
		}
	}
	return false
}

// Key is the machine's state for one key. Get one from [Machine.NewKey].
type Key[R, W any] struct {
	open *Task[R, W] // the round being collected

	readers int
	writing bool
	waiting []*Task[R, W] // for the key, in order

	clocks   []int         // by worker, if staleness is bounded
	heldBack []*Task[R, W] // until the other workers' clocks have caught up
}
