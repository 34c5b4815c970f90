//go:build linux || darwin

package mpi

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
)

// library is a loaded MPI.
type library struct {
	abi
	libc *libc
	path string

	initThread, finalize, abort, errorString            function
	commRank, commSize, commDup, commSplit, commFree    function
	setErrhandler, isend, irecv, test, cancel           function
	improbe, mrecv, getCount                            function
	allreduce, bcast, allgatherv, reduceScatter, toAllv function
}

type function struct {
	name    string
	address uintptr
}

// load is done once, since a process can start MPI only once.
var load = sync.OnceValues(func() (*library, error) {
	c, err := loadLibc()
	if err != nil {
		return nil, err
	}
	var reasons []string
	for _, path := range candidates() {
		var file uintptr
		err := c.keepingSignals(func() (err error) {
			// Open MPI's own plugins find its symbols only if they are global.
			file, err = purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_GLOBAL)
			return err
		})
		if err == nil {
			return bind(c, path, file)
		}
		reasons = append(reasons, err.Error())
	}
	return nil, fmt.Errorf("no MPI library loads: install Open MPI or MPICH, or set VARFLOW_MPI_LIBRARY to its path (%s)",
		strings.Join(reasons, "; "))
})

func probe() error {
	_, err := load()
	return err
}

func candidates() []string {
	if path := os.Getenv("VARFLOW_MPI_LIBRARY"); path != "" {
		return []string{path}
	}
	openMPI, mpich := []string{"libmpi.so.40"}, []string{"libmpich.so.12", "libmpi.so.12"}
	if runtime.GOOS == "darwin" {
		openMPI, mpich = []string{"libmpi.40.dylib"}, []string{"libmpi.12.dylib"}
	}
	switch {
	case os.Getenv("OMPI_COMM_WORLD_RANK") != "":
		return openMPI
	case os.Getenv("PMI_RANK") != "":
		return mpich
	}
	return append(openMPI, mpich...)
}

func bind(c *libc, path string, file uintptr) (*library, error) {
	var missing []string
	symbol := func(name string) uintptr {
		address, err := purego.Dlsym(file, name)
		if err != nil {
			missing = append(missing, name)
		}
		return address
	}
	l := &library{abi: mpichABI(), libc: c, path: path}
	if _, err := purego.Dlsym(file, "ompi_mpi_comm_world"); err == nil {
		l.abi = openMPIABI(symbol)
	}
	for name, f := range map[string]*function{
		"Init_thread": &l.initThread, "Finalize": &l.finalize, "Abort": &l.abort, "Error_string": &l.errorString,
		"Comm_rank": &l.commRank, "Comm_size": &l.commSize, "Comm_dup": &l.commDup, "Comm_split": &l.commSplit,
		"Comm_free": &l.commFree, "Comm_set_errhandler": &l.setErrhandler,
		"Isend": &l.isend, "Irecv": &l.irecv, "Test": &l.test, "Cancel": &l.cancel,
		"Improbe": &l.improbe, "Mrecv": &l.mrecv, "Get_count": &l.getCount,
		"Allreduce": &l.allreduce, "Bcast": &l.bcast, "Allgatherv": &l.allgatherv,
		"Reduce_scatter": &l.reduceScatter, "Alltoallv": &l.toAllv,
	} {
		*f = function{"MPI_" + name, symbol("MPI_" + name)}
	}
	if missing != nil {
		return nil, fmt.Errorf("%s is not Open MPI or MPICH: it lacks %s", path, slices.Min(missing))
	}
	return l, nil
}

// call calls f. A pointer must be converted to uintptr in the call itself, which keeps it alive and off the stack.
//
//go:uintptrescapes
func (l *library) call(f function, args ...uintptr) error {
	result, _, _ := purego.SyscallN(f.address, args...)
	if int32(result) == 0 {
		return nil
	}
	text, length := make([]byte, 1024), new(int32)
	purego.SyscallN(l.errorString.address, result, uintptr(unsafe.Pointer(&text[0])), uintptr(unsafe.Pointer(length)))
	return fmt.Errorf("%s: %s", f.name, text[:min(max(int(*length), 0), len(text))])
}
