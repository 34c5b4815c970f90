// Package flightreport reads the flight records of a job together, for varflow trace flight.
//
// It sorts the records by job (job.go), and lines the ranks' entries up into uses (use.go). A use in which the ranks differ is
// a divergence, and one that lacks ranks is a wait. The waits form a graph, which leads to the ranks to look at (suspect.go).
package flightreport
