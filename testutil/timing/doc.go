// Package timing times the collectives of a group, and checks their results. It is what varflow bench runs, so the author
// of a back end gets a table that compares with those of the built-in ones.
//
// [Main] is a whole command, for varflow run, mpirun or any other launcher. [Run] takes a group that is already open.
//
// The columns are those of nccl-tests: the size of the whole buffer, the mean time of a call on the slowest rank, that size
// over that time (algbw), the traffic of one rank over that time (busbw), and the number of wrong elements.
package timing
