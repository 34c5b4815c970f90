// Command embedding learns a table of vectors whose rows are spread over the ranks in uneven blocks. Each step gathers
// the rows that a rank's batch names, and scatters their gradients back to the ranks that hold them.
//
// The ranks are goroutines, or the processes of a launcher. With -checkpoint each saves its own rows, and a later run
// resumes from them, on any number of ranks.
package main
