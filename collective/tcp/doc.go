// Package tcp is the back end for hosts that have no MPI, and the model for plugin authors: a back end needs nothing of
// varflow but package backend. This one uses internal packages only for its meeting, and to explain errors.
//
// Each pair of ranks has two connections. One carries the messages, each after its length, and is read straight into
// the caller's buffer. The other carries heartbeats, aborts and goodbyes, for the first group and for all its splits.
// A split opens no connection. A pair gets one for its messages in that split when either of the two first sends.
//
// A rank listens on loopback unless it is told otherwise, and elsewhere needs the job's secret. Both ends of a
// connection prove that they know it, without sending it. Without TLS, the data that follows is neither hidden nor
// protected from change.
//
// Behind NAT, the others try both the address that a rank knows as its own and those under which they have seen it.
// That needs collective.Init, which passes on to [Open] what the meeting has seen.
//
// [Meet] is how ranks first find each other, for this back end and any other.
package tcp
