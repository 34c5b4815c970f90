// Command soak runs random engine, horovod and kvstore work with injected faults across processes, and fails on a hang,
// a wrong value, a wrong error, or growth in memory, goroutines or descriptors.
//
// One job lasts for the whole time. Beside it, short jobs follow each other, in each of which one process is killed.
// Started by a launcher, such as mpirun, the program is one rank of the long job alone.
package main
