package dep

import (
	"cmp"
	"sync/atomic"
)

// Failure is one op's failure. Every variable that it spreads to points at the same value.
type Failure struct {
	Err error
	// Wraps is the failure of an input whose error is part of Err, if there is one.
	Wraps *Failure
	// Reported is set once a wait has returned Err.
	Reported atomic.Bool
	// ReportedByScope is set once a scope's Wait has returned Err.
	ReportedByScope atomic.Bool
	// CountedIn belongs to the ledger of the engine in which the op failed.
	CountedIn uint64

	graph, seq uint64
}

// NewFailure returns the failure of the op of g with this sequence number. It needs no lock.
func (g *Graph) NewFailure(seq uint64, err error) *Failure {
	return &Failure{Err: err, graph: g.id, seq: seq}
}

// Made tells whether f is the failure of one of g's ops. It needs no lock.
func (g *Graph) Made(f *Failure) bool { return f.graph == g.id }

// Seq returns the number of the op that failed, in its own graph.
func (f *Failure) Seq() uint64 { return f.seq }

// Compare orders failures as their ops were pushed. Those of an older graph come first.
func (f *Failure) Compare(other *Failure) int {
	return cmp.Or(cmp.Compare(f.graph, other.graph), cmp.Compare(f.seq, other.seq))
}
