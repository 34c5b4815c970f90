// Package grain has the work of made-up ops, and the search for the METG. The Go harness and the C++ drivers must do Spin,
// the search and the checksum that proves the order of a run alike, and peers/driver.h is the C++ side of those.
package grain
