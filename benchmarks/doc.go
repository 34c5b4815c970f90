// Package benchmarks measures schedulers on graphs of ops: varflow's engine, and the ways in which plain Go would do
// the same job.
//
// Describe your own graph as a [Workload], and pass it to [Compare], or to [Measure] with one [Scheduler]. [Replayed]
// is the scheduler that records it once and replays it. The standard workloads also run as go test benchmarks, and
// compare.sh runs them beside C++ peers.
package benchmarks
