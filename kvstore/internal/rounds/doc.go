// Package rounds decides what a server does next. It is a state machine with no goroutines, no clock and no data: events go
// in, and tasks come out, each with the step that is due. The scripts in testdata run it.
//
// A task is the requests that are served together: a round, which is one from each worker, or a single request. One that
// writes its key goes this way:
//
//	collect ─► wait for room ─► Gather ─► wait for the key ─► Apply ─► wait for laggards, and the key ─► Answer
//
// One that only reads goes this way:
//
//	wait for laggards ─► wait for room ─► Gather ─► wait for the key ─► Answer
//
// A failure anywhere leads straight to Answer. So a round that lacks a worker, or some of its data, changes nothing.
//
// No task waits for room while it holds its key, and none waits for another worker's request while it holds either. A step
// may wait for a link, but a link's reader and writer never wait for a task. So no wait can form a cycle.
package rounds
