// Package kvstore is a parameter store whose calls are ops of an engine.
//
// Workers push gradients to a key, its server sums them and hands the sum to an [Updater], and workers pull the result.
// The store is local, or spread over the ranks of a group on any back end.
// The k-th pushes of all workers to a key are its round k. A push whose input has failed fails its round and changes
// nothing: pulls of that round get the error, and the next round works.
//
// docs/kvstore.md in the repository states the rules in full, and docs/architecture.md follows a round through the code.
package kvstore
