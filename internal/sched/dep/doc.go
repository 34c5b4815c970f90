// Package dep turns the accesses that ops declare into a graph of which op waits for which.
//
// Pushers take the graph's lock. Under it, each [Var] remembers its last writer and the readers since, and a new
// [Node] is entered as a successor of those that have not ended. Whoever ends a node takes no lock: one
// compare-and-swap closes its list of successors, and it then counts each of them down.
//
// A recording works the order among its own ops out once, as a [Plan]. Each replay is a [Batch], which joins the graph
// only where it first and last touches each variable.
package dep
