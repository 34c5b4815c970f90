// Package collective is blocking communication among a group of ranks: all-reduce, broadcast and their kin.
//
// The ranks may be goroutines ([RunLocal]), or processes on one host or many ([Init]). All of them make the same calls
// in the same order, and get identical results: sums are taken in rank order, whatever the timing or the back end.
// A call on which the ranks disagree fails on all of them, and one that needs a lost rank fails instead of hanging.
//
// Package horovod offers the same collectives as ops of an engine. docs/collectives.md in the repository states the
// rules in full.
package collective
