// Package agree has the ranks of a group agree on what they do together, and in which order, although each makes its
// calls when it likes. It knows nothing of tensors or ops, and reads no environment.
//
// # Words
//
// A call is one rank's request, under a name. The k-th calls of a name on all ranks make up a use. When a call has its
// turn, its rank offers its part of the use: a signature, which all ranks must share, or a fault in place of data. The
// parts of all ranks, merged, are the decision. A use that is decided without trouble is then transferred.
//
// # The protocol
//
// The ranks form a tree. Each merges its own part of a use with those of its children, and passes one part up, so no
// rank handles more than a few parts for each use. The root's decisions come down in batches and in one order, in which
// all ranks then carry them out.
//
// Uses have no numbers. Every link is first-in-first-out, so the k-th part for a name from one source belongs to the
// k-th use. A rank that is too late has a part put in for it, which keeps the counts aligned. It has then missed that
// use, and the call that it makes for it later gets the same error as the others did.
//
// A send and its receive need only two ranks. Each pair of ranks that has such calls runs the same protocol by itself,
// as a tree of two.
//
// # The code
//
// The protocol is in two state machines that have no goroutines and no clock. A machine matches calls, and a watch
// notices a transfer that has stopped. Events go in, and messages and decisions come out. The scripts in testdata run
// them, and testdata/matching.pml is a model for spin.
//
// A [Negotiator] is the shell around them, with the lock, the timer and a [Link] to each neighbour. Its user begins
// calls, offers them, and carries out the batches.
package agree
