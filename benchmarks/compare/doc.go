// Command compare runs varflow and its peers in turn, round after round, and writes tables of the medians.
// compare.sh builds the peers' drivers and calls it.
package main
