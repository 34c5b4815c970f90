package benchmarks

import (
	"fmt"
	"slices"
	"time"
	"unsafe"
)

// Workload is a graph of ops, given as a program: the ops are pushed in order, round and round.
type Workload struct {
	Name string
	Ops  []Op
	// Trip makes the pusher wait after each op.
	Trip bool
	// WaitEachRound makes the pusher wait after the last of Ops, so that rounds do not overlap.
	WaitEachRound bool
	// Pools gives the number of workers of each pool that an op names. They come on top of the workers that are asked
	// for, which are those of the default pool.
	Pools map[string]int

	// invalid is why the function that made the workload refused its arguments.
	invalid error
}

// maxVars bounds the numbers of variables, because a scheduler has a table with an entry for each up to the highest.
const maxVars = 1 << 26

// Op reads and writes variables, which are numbered from 0 and below 1<<26. No variable appears twice in one op.
type Op struct {
	Reads, Writes []int
	// Run is its work, or nil for none.
	Run func()
	// Async, in place of Run, starts work that occupies no worker. The op ends when Async has returned and done has been
	// called. done is called once, from any goroutine or op, so a scheduler must give one that never blocks.
	Async func(done func())

	// Priority orders the ready ops, higher first, and Pool is "" or a key of the workload's Pools. A scheduler may
	// ignore both, as the baselines do.
	Priority int
	Pool     string

	// length is how long the op takes, if this package has made its work. Read it through knownLength.
	length opLength
}

// opLength is how long an op holds its worker, and how much longer an async one then holds its variables.
type opLength struct {
	onWorker, afterwards time.Duration
	// work is the workIdentity of the op when it was given this length.
	work unsafe.Pointer
}

// setLength records how long the op's present Run or Async takes.
func (op *Op) setLength(onWorker, afterwards time.Duration) {
	op.length = opLength{onWorker: onWorker, afterwards: afterwards, work: op.workIdentity()}
}

// knownLength returns false for work that the user has given the op, even in place of work whose length was known.
func (op *Op) knownLength() (opLength, bool) {
	switch op.workIdentity() {
	case nil:
		return opLength{}, true
	case op.length.work:
		return op.length, true
	default:
		return opLength{}, false
	}
}

// workIdentity returns the address of the closure in Run or Async, or nil for an empty op. Go cannot compare functions, and
// reflect gives only the address of their code, which ops of different lengths share.
func (op *Op) workIdentity() unsafe.Pointer {
	if op.Async != nil {
		return *(*unsafe.Pointer)(unsafe.Pointer(&op.Async))
	}
	return *(*unsafe.Pointer)(unsafe.Pointer(&op.Run))
}

// Vars returns the number of variables.
func (w Workload) Vars() (n int) {
	for _, op := range w.Ops {
		for _, v := range op.Reads {
			n = max(n, v+1)
		}
		for _, v := range op.Writes {
			n = max(n, v+1)
		}
	}
	return n
}

func (w Workload) check() error {
	if w.invalid != nil {
		return fmt.Errorf("workload %q: %w", w.Name, w.invalid)
	}
	if len(w.Ops) == 0 {
		return fmt.Errorf("workload %q has no ops", w.Name)
	}
	if err := w.checkPools(); err != nil {
		return err
	}
	var named []int
	for i, op := range w.Ops {
		named = append(append(named[:0], op.Reads...), op.Writes...)
		slices.Sort(named)
		switch n := len(named); {
		case n > 0 && (named[0] < 0 || len(slices.Compact(named)) < n):
			return fmt.Errorf("op %d of workload %q names a variable that is negative, or names one twice", i, w.Name)
		case n > 0 && named[n-1] >= maxVars:
			return fmt.Errorf("op %d of workload %q names variable %d: want numbers below %d", i, w.Name, named[n-1], maxVars)
		case op.Run != nil && op.Async != nil:
			return fmt.Errorf("op %d of workload %q has both Run and Async", i, w.Name)
		case op.Pool != "" && w.Pools[op.Pool] == 0:
			return fmt.Errorf("op %d of workload %q names the pool %q, which is not in Pools", i, w.Name, op.Pool)
		}
	}
	return nil
}

func (w Workload) checkPools() error {
	for name, workers := range w.Pools {
		if name == "" {
			return fmt.Errorf("workload %q has the default pool in Pools: its size is the number of workers asked for", w.Name)
		}
		if workers < 1 {
			return fmt.Errorf("pool %q of workload %q has %d workers: want at least one", name, w.Name, workers)
		}
	}
	return nil
}

// checkOps checks how many ops of a workload a caller has asked for.
func checkOps(n int) error {
	if n < 1 {
		return fmt.Errorf("%d ops: want at least one", n)
	}
	return nil
}

// Doing returns w with run as the work of every op, so none is async.
func (w Workload) Doing(run func()) Workload {
	w.Ops = slices.Clone(w.Ops)
	for i := range w.Ops {
		w.Ops[i].Run, w.Ops[i].Async, w.Ops[i].length = run, nil, opLength{}
	}
	return w
}

// wholeRounds rounds a number of ops up to a multiple of len(w.Ops).
func (w Workload) wholeRounds(n int) int { return (n + len(w.Ops) - 1) / len(w.Ops) * len(w.Ops) }
