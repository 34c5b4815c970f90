package mpiinfo

import "errors"

// Library describes a loaded MPI.
type Library struct {
	// Path is that of the file itself, with no symbolic links.
	Path string
	// Version is the library's name and number, in its own words.
	Version string
	// ABI names the binary interface through which it is called.
	ABI string
}

// Load loads the library that a job would use, without starting it. The mpi back end sets it, where it can run.
var Load = func() (Library, error) { return Library{}, errors.ErrUnsupported }

// WrongLibraryAdvice is for a library that sees fewer ranks than the launcher has started.
const WrongLibraryAdvice = "use that library's own launcher, or set VARFLOW_MPI_LIBRARY to the launcher's library"
