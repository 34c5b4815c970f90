package match

// Message goes between a rank and its parent. It is comparable, so that a repeated one can be sent by reference.
type Message struct {
	Kind Kind
	Part
	// Index places a use among those of its name that have not been decided. Parent and child agree on it, since
	// decisions come down the same link.
	Index int
}

// Kind says what a message is for.
type Kind uint8

const (
	// Up the tree.
	offer   Kind = iota + 1 // the part of the sender's subtree
	closing                 // some rank of the subtree makes no more uses

	// Down the tree.
	decide   // the merged part of all ranks
	endBatch // the decisions since the last one may be fused
	probe    // a use is open: answer for any rank that is closing
	report   // it has stalled: log the ranks that it lacks
	expire   // it has failed: put in parts for the ranks that it lacks
	notice   // it has stalled for lack of the ranks in Call.Text: log that

	kinds
)

// Envelope is a message and the rank that it is for.
type Envelope struct {
	To int
	Message
}

// Decision is a use to carry out or to fail.
type Decision struct {
	Part
	// Mine says that it settles the oldest call of this name on this rank, made or still owed.
	Mine bool
}

// Stall is a use that has lacked ranks for a while.
type Stall struct{ Name, Missing string }

// Output is what a machine asks its shell to do, in the order of the fields.
type Output struct {
	// Excused names the uses for which a part was put in for this rank. Its next call of that name must not be offered.
	Excused []string
	Send    []Envelope
	Batches [][]Decision
	Stalls  []Stall
}
