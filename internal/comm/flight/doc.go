// Package flight is the flight recorder: it keeps each rank's last calls, and writes them to a file when the job is in
// trouble.
//
// A [Recorder] belongs to one rank of one first group, and so to one attempt or view of a job. Each group that descends
// from that one has a [GroupRecorder], which names it alike on all its ranks. Whatever runs on a group keeps a [Log] there,
// under a lock that it holds anyway. A [Record] is a copy of all logs of a rank, and is what a file holds.
//
// Entries are aligned across ranks by their serial, which counts the uses that a log's ranks have decided. All ranks see the
// same decisions in the same order, so that takes no state for each name, and holds wherever their rings have wrapped.
package flight
