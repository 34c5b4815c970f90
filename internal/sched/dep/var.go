package dep

import (
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/sched/anomaly"
	"github.com/varflow/varflow/internal/sched/budget"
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
	place   int32 // among the accesses of the last push that named it
	freed   bool
	spent   bool // see Spend

	isProxy         bool // see Description
	allowsNonFinite bool

	_ [8]byte // the allocator may put a header of this size before a slice of variables

	_       [0]atomic.Uint64 // aligns version, and the Var itself, to 8 bytes
	version uint64           // written as failure is, and read atomically by anyone
	failure *Failure
	name    string

	// The rest belongs to pushers, but is so seldom written that it can share the workers' line. The pushers' is full.

	// If the last writer has the number ignoredWriter, LastWrite gives lastDataWrite instead.
	ignoredWriter, lastDataWrite uint64
	charge                       *budget.Charge          // the largest of its writers'
	rare                         atomic.Pointer[varRare] // is a pointer, since only one word is left
}

// varRare is the part of a variable that few have.
type varRare struct {
	memory  Memory
	anomaly atomic.Pointer[anomaly.State]
}

func (v *Var) needRare() *varRare { return loadOrMake(&v.rare) }

// loadOrMake returns what p points to, which is a new zero value if it has been nil.
func loadOrMake[T any](p *atomic.Pointer[T]) *T {
	if p.Load() == nil {
		p.CompareAndSwap(nil, new(T))
	}
	return p.Load()
}

// NewVar returns a variable with a name.
func NewVar(name string) *Var { return &Var{name: name} }

// SetName is for a variable that has not been used.
func (v *Var) SetName(name string) { v.name = name }

// Memory is what a variable guards, if whoever has made the variable manages that.
type Memory interface {
	// Release gives the memory back. A Free calls it.
	Release()
}

// ReleaseFunc is a function as a [Memory].
type ReleaseFunc func()

// Release calls f.
func (f ReleaseFunc) Release() { f() }

// SetMemory is called before any Free of the variable is pushed.
func (v *Var) SetMemory(m Memory) { v.needRare().memory = m }

// Memory returns what SetMemory was given, or nil. v may be nil.
func (v *Var) Memory() Memory {
	if v == nil || v.rare.Load() == nil {
		return nil
	}
	return v.rare.Load().memory
}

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
func (v *Var) Version() uint64 { return atomic.LoadUint64(&v.version) }

// Failure returns the failure that the variable holds, or nil.
func (v *Var) Failure() *Failure { return v.failure }

// Written notes that the current writer ends, and leaves f in the variable.
func (v *Var) Written(f *Failure) {
	if v.failure != f {
		v.replaceFailure(f)
	}
	cpu.StoreRelease(&v.version, v.version+1)
}

func (v *Var) replaceFailure(f *Failure) {
	switch {
	case v.failure == nil:
		v.owner.Load().failedVars.Add(1)
	case f == nil:
		v.owner.Load().failedVars.Add(-1)
	}
	v.failure = f
}

// Writer names the last writer, ended or not. It needs the owner's lock.
func (v *Var) Writer() Handle { return v.writer }

// Charge returns the bytes that a Free of the variable would give back, or nil. It needs the owner's lock.
func (v *Var) Charge() *budget.Charge { return v.charge }

// NoteCharge says that an op with this charge writes the variable. The largest charge stands for the variable's data,
// since later writers may state only their scratch memory. It needs the owner's lock.
func (v *Var) NoteCharge(c *budget.Charge) {
	if c.Bytes() >= v.charge.Bytes() {
		v.charge = c
	}
}

// FreedLocked tells whether Free has been called. It needs the owner's lock.
func (v *Var) FreedLocked() bool { return v.freed }

// Freed is FreedLocked for a caller that holds no graph's lock.
func (v *Var) Freed() bool {
	g := v.lockOwner()
	if g == nil { // A Free gives it an owner.
		return false
	}
	defer g.Unlock()
	return v.freed
}

// Free makes the variable unusable for later pushes. It needs the owner's lock.
func (v *Var) Free() { v.freed = true }

// DisownIfForeign lets g claim a variable of another graph, if that is retired and has no use of it left. The caller must
// hold no graph's lock.
func (v *Var) DisownIfForeign(g *Graph) {
	if owner := v.owner.Load(); owner != g && owner != nil {
		v.disown()
	}
}

func (v *Var) disown() {
	g := v.lockOwner()
	if g == nil {
		return
	}
	defer g.Unlock()
	if g.retired && !g.inUse(v) {
		v.writer, v.readers = Handle{}, nil
		v.ignoredWriter, v.lastDataWrite, v.charge = 0, 0, nil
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

// Outlook is what an op that wrote a variable would meet, if it were pushed now.
type Outlook struct {
	// Unusable says that the variable is freed, or belongs to another graph.
	Unusable bool
	// Writer and Readers say that it would wait for such ops.
	Writer, Readers bool
	// Spent says that it would heal the variable even if it read it.
	Spent bool
}

// OutlookAfter is for an op that follows the last writers of some other variables in any case, and so passes over those.
// The first of them says which graph the op is for. The caller must hold no graph's lock.
func (v *Var) OutlookAfter(others ...*Var) Outlook {
	g := v.lockOwner()
	if g == nil {
		return Outlook{}
	}
	defer g.Unlock()
	if v.freed || !g.Owns(others[0]) {
		return Outlook{Unusable: true}
	}
	counts := func(h Handle) bool {
		isFollowed := slices.ContainsFunc(others, func(other *Var) bool { return g.Owns(other) && other.writer == h })
		return !isFollowed && g.Pending(h) != nil
	}
	return Outlook{Writer: counts(v.writer), Readers: slices.ContainsFunc(v.readers, counts), Spent: v.spent}
}

// inUse tells whether any op that names v has yet to end.
func (g *Graph) inUse(v *Var) bool {
	isPending := func(h Handle) bool { return g.Pending(h) != nil }
	return isPending(v.writer) || slices.ContainsFunc(v.readers, isPending)
}
