package agree

// message goes between two neighbours. It is a signal if it has one, and otherwise a part of a use of a name: on the way
// up the part of the sender's subtree, and on the way down the decision. A part is not one more type of signal,
// because an interface would cost an allocation for by far the most frequent message.
type message struct {
	name   string
	part   Part
	signal signal
}

// envelope is a message and the neighbours that it is for.
type envelope struct {
	message
	to set
	// repeats says that the name has been used before, and so is worth a place in the links' tables.
	repeats bool
}

// signal is one of the types below.
type signal interface{ appendTo(frame []byte) []byte }

// closingNotice goes up: some rank of the sender's subtree makes no more calls.
type closingNotice struct{}

// endOfBatch goes down: the decisions since the last one may be transferred together.
type endOfBatch struct{}

// demand goes down to a subtree that a use lacks.
type demand struct {
	kind demandKind
	name string
	// index places the use among the undecided ones of its name. Parent and child agree on it, since decisions come down
	// the same link.
	index int
}

type demandKind uint8

const (
	probe  demandKind = iota // the use is open: answer for any rank that is closing
	report                   // it has stalled: log the ranks that it lacks
	expire                   // it has failed: put in parts for the ranks that it lacks
)

// stallNotice goes down to the ranks that wait for a use, so that they log whom it lacks.
type stallNotice struct {
	name    string
	missing spans
}

// stallNews goes along the tree to all ranks, if flight records are written. The rank that the others wait for would otherwise
// leave none.
type stallNews struct{ reason string }

// introduction is passed along the tree. It tells one rank that another has made the first call of a pair with it.
type introduction struct{ from, to int }

// pulse goes both ways, while some rank is long busy with transfers. It speaks for all ranks on the sender's side of the link.
type pulse struct {
	longBusy bool // one of them is
	moves    int  // that their transfers have made, ever
	silent   int  // one of them that sends no pulses, or nobody
}

// piece goes within a pair, and announces the next bytes of a transfer, which follow the frame.
type piece struct {
	transfer int // counts the decided transfers in this direction
	bytes    int
}
