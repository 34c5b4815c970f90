// Package kvstore is a parameter store whose calls are ops of an engine.
//
// Workers push gradients to a key, the store sums them and hands the sum to an [Updater], and workers pull the result.
// Each push to a key is a round. A push whose input has failed fails its round and changes nothing: pulls of that round
// get the error, and the next round works.
//
// docs/kvstore.md in the repository states the rules in full.
package kvstore
