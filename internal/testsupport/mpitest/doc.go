// Package mpitest finds the installations of MPI that tests run on.
package mpitest
