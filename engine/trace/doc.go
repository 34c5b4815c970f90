// Package trace records what an engine ran, and shows it as a timeline, a summary or a graph.
//
// A [Profiler] collects a [Trace] in bounded memory, of the first ops or of the last. A trace writes Chrome's trace
// JSON, which Perfetto opens, and Graphviz's DOT, and sums itself up as text.
package trace
