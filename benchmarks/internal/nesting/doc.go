// Package nesting infers from the times in a trace which ops have waited for ops that they pushed.
//
// A trace records neither waits nor pushers, but a wait leaves marks. While an op waits on its worker, a stand-in runs other
// ops for that worker. An async op that waits for a scope ends a moment after the scope's last op. The children of an op with
// such a mark are taken to be the ops that were pushed while it had its worker, and that ended before it did.
package nesting
