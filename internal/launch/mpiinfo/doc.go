// Package mpiinfo lets varflow doctor ask the mpi back end what it has loaded, which is no part of the public API.
package mpiinfo
