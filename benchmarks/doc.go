// Package benchmarks measures schedulers on graphs of ops: varflow's engine, the ways in which plain Go would do the same
// job, and your own.
//
// A [Workload] is a graph. Describe your own, make one of a recorded run with [FromTrace], or take one of [Standard] or a
// pattern of Task Bench's, such as [FFT]. A [Scheduler] runs it, and [NewTracker] makes one of any [TaskQueue],
// such as an errgroup.
//
// [Benchmark] runs a workload on several schedulers under go test, for benchstat, and [Compare] writes a table. [Measure],
// [WakeLatency], [METG] and [MeasureCurve] return single results. Each of them fails for a scheduler that drops or repeats
// ops. [Predict] computes what any number of workers would give.
//
// The standard workloads also run as go test benchmarks, and compare.sh runs them beside C++ peers.
package benchmarks
