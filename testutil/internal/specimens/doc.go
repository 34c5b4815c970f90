// Package specimens has collective back ends with which to measure a conformance kit. The kit should fail every one of
// [Faulty], and pass every one of [Sound]. They were written from the documented contract, without sight of the kit.
//
// A faulty back end is a sound one with a single bug, of the sort that a simple smoke test misses. The sound ones move
// their bytes either through memory (memory.go) or over loopback TCP, and may have native collectives (native.go).
// Every method of theirs is a hook (end.go), and a bug is a patch that replaces one or two hooks. Where the real bug
// would sit deep in a transport, the patch produces its effect under the same conditions. Each faults_*.go file holds
// the bugs of one kind.
//
// The ranks of a job must be goroutines of one process. A faulty back end may hang, panic, leak, race, or write to
// memory that it was not given, so run each in a process of its own, with a time limit.
package specimens
