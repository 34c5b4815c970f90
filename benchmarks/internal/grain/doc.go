// Package grain has what the Go harness and the C++ drivers must do alike: the work of an op, the search for the METG,
// and the checksum that proves the order of a run. peers/driver.h is the C++ side.
package grain
