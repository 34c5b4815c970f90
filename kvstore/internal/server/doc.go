// Package server holds one rank's shares of a store's keys, and serves the workers' requests for them.
//
// Package rounds decides what happens when. A [Server] is the shell around that machine: a lock, and a bounded pool of
// runners that carry out the steps that are due. Each kind of request has a type of work, which says what its steps do.
package server
