package dep

import (
	"slices"
	"strconv"
	"sync/atomic"
)

// Var is the state of one variable. Its first cache line belongs to pushers and its second to workers.
//
// Invariants:
//   - The pusher's fields are touched only under the lock of owner, and name no node while there is no owner.
//   - Every node in readers comes after writer, so whoever follows the readers need not follow the writer.
//   - failure is written only by the node that holds the variable for writing, before that node ends. It may be read
//     by a node whose turn has come, or under the owner's lock once writer has ended.
type Var struct {
	owner   atomic.Pointer[Graph]
	writer  Handle
	readers []Handle
	slot    int32 // its place among the accesses of the last push that named it
	freed   bool
	spent   bool    // see Spend
	_       [8]byte // the allocator may put a header of this size before a slice of variables

	version atomic.Uint64
	failure *Failure
	name    string

	// If the last writer has the number uncounted, LastWrite gives lastCounted instead. These two belong to pushers, but
	// are so seldom written that they can share the workers' line. The pushers' is full.
	uncounted, lastCounted uint64
	_                      [16]byte
}

// NewVar returns a variable with a name.
func NewVar(name string) *Var { return &Var{name: name} }

// SetName is for a variable that has not been used.
func (v *Var) SetName(name string) { v.name = name }

// Name returns the name, which may be empty.
func (v *Var) Name() string { return v.name }

// String describes the variable for messages.
func (v *Var) String() string {
	if v.name == "" {
		return "unnamed variable"
	}
	return "variable " + strconv.Quote(v.name)
}

// Version counts the writers that have ended.
func (v *Var) Version() uint64 { return v.version.Load() }

// Failure returns the failure that the variable holds, or nil.
func (v *Var) Failure() *Failure { return v.failure }

// Written notes that the current writer ends, and leaves f in the variable.
func (v *Var) Written(f *Failure) {
	if v.failure != f {
		v.failure = f
	}
	v.version.Add(1)
}

// Writer returns the last writer if it has not ended, or nil. It needs the owner's lock.
func (v *Var) Writer() *Node {
	if v.writer.Live() {
		return v.writer.Node
	}
	return nil
}

// Freed tells whether Free has been called. It needs the owner's lock.
func (v *Var) Freed() bool { return v.freed }

// Free makes the variable unusable for later pushes. It needs the owner's lock.
func (v *Var) Free() { v.freed = true }

// Foreign tells whether the variable belongs to a graph other than g. It needs no lock.
func (v *Var) Foreign(g *Graph) bool {
	owner := v.owner.Load()
	return owner != g && owner != nil
}

// Disown takes the variable from its graph, if that is retired and has no use of it left, so that another can claim
// it. The caller must hold no graph's lock.
func (v *Var) Disown() {
	g := v.lockOwner()
	if g == nil {
		return
	}
	defer g.Unlock()
	if g.retired && !v.inUseLocked() {
		v.writer, v.readers = Handle{}, nil
		v.uncounted, v.lastCounted = 0, 0
		v.owner.Store(nil)
	}
}

// lockOwner returns the graph that v belongs to, locked, or nil if there is none.
func (v *Var) lockOwner() *Graph {
	for {
		g := v.owner.Load()
		if g == nil {
			return nil
		}
		g.Lock()
		if g.Owns(v) {
			return g
		}
		g.Unlock()
	}
}

// inUseLocked tells whether any op that names the variable has yet to end.
func (v *Var) inUseLocked() bool {
	return v.writer.Live() || slices.ContainsFunc(v.readers, Handle.Live)
}

// makeRoom frees a place in readers. It drops those that have ended, so a variable that is only ever read does not
// grow, and leaves at least half the slice empty, so the cost per reader is constant. A list shorter than keep is
// only grown.
func (v *Var) makeRoom(keep int) {
	if len(v.readers) >= keep {
		live := v.readers[:0]
		for _, h := range v.readers {
			if h.Live() {
				live = append(live, h)
			}
		}
		v.readers = live
	}
	if n := len(v.readers); 2*n >= cap(v.readers) {
		v.readers = append(make([]Handle, 0, max(4, 2*cap(v.readers))), v.readers...)
	}
}
