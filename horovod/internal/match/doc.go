// Package match decides when all ranks have made the same use of a name. It is a state machine with no goroutines and
// no clock: events go in, and messages and decisions come out.
//
// The ranks form a tree. Each merges its own part of a use with those of its children, and passes one part up, so no
// rank handles more than a few parts for each use. The root's decisions come down in one order, in which all ranks
// then carry them out.
//
// Uses have no numbers. Every link is first-in-first-out, so the k-th part for a name from one source belongs to the
// k-th use, and a name with no open use takes no memory. A rank that is too late has a part put in for it, which
// keeps the counts aligned.
package match
