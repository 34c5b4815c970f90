// Command embedding learns a table of vectors whose rows are spread over the ranks in uneven blocks. Each step gathers
// the rows that a rank's batch names, and scatters their gradients back to the ranks that hold them.
//
// The ranks are three goroutines, or the processes of a launcher.
package main
