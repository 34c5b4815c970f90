package backend

import (
	"context"
)

// Backend is one rank's end of a group.
//
// # Order and buffering
//
// A lane is one direction between two ranks. Messages have no tags: the k-th that is sent on a lane meets the k-th
// that is received on it, and the two have the same length, which may be zero or more than 2 GiB. A back end may
// buffer a send or block it until it is received, so callers rely on neither. All the messages of one Exchange make
// progress together: two ranks that each send and receive in one call never deadlock.
//
// # Concurrency
//
// Calls of Exchange that share no lane may run at the same time. Split and the native collectives run alone. Abort
// and Close may be called at any time, more than once, from any goroutine. A group and its splits are independent.
type Backend interface {
	// Rank is this end's number, from 0.
	Rank() int
	// Size is the number of ranks.
	Size() int

	// Exchange returns when every send has been buffered or delivered, and every receive has been filled. No Peer is
	// this rank, and no receive overlaps another message. It changes no send's Data, and once it has returned, with
	// an error too, nobody touches any Data or either slice.
	//
	// It fails when ctx ends, when the group is aborted, and when it needs a rank that has closed or died. A rank that
	// is merely slow is waited for. What a rank sent before it closed can still be received. After a failure the lanes
	// of that call are in no known state, and are not used again.
	Exchange(ctx context.Context, sends, recvs []Message) error

	// Split makes a new group. Every rank calls it, each with the ranks of its own new group in their new order.
	// A rank that joins none passes nil and gets nil. [Reconnect] implements Split for a transport that has none.
	Split(ctx context.Context, ranks []int) (Backend, error)

	// Abort makes the waiting and later calls on every rank fail with cause, which outranks a lost rank.
	// It does not wait for the other ranks. [EncodeError] carries cause to another process.
	Abort(cause error)

	// Close ends this rank's part, and frees its goroutines and descriptors. Its own waiting and later calls fail with
	// cause, and so do the calls of other ranks that need it. It does not wait for those ranks to close.
	// For a rank that dies without Close, their error is [Lost].
	Close(cause error) error
}

// Message is bytes to send to Peer, or room for bytes from it.
type Message struct {
	Peer int
	Data []byte
}

// LocalRanker is a Backend whose ranks are not all on one host.
type LocalRanker interface {
	// LocalRank counts the lower ranks on this rank's host.
	LocalRank() int
}
