// Package statuspost is how varflow status reaches the processes of a job.
//
// Each process listens on a port of its own, and leaves a post, a small file with that address, in the folder that
// VARFLOW_STATUS_DIR names. So no rank depends on another to be found, a replacement is found like any other process, and one that
// is dead or stopped is known by the post that it has left.
//
// A connection has three messages. The first two have a fixed size, so a stranger cannot make a process allocate.
//
//	process: a greeting, with a nonce
//	asker:   a nonce, and a proof over both
//	process: a verdict, a proof over the same, and then its status as JSON
//
// The proofs are those of package jobsecret. They also cover the post's ID, so a process that has taken over the port of a dead
// one does not pass for it, and on loopback only those who can read the post get an answer.
package statuspost
