//go:build linux || darwin

package mpi

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/varflow/varflow/internal/base/signals"
	"github.com/varflow/varflow/internal/launch/mpiinfo"
)

// library is a loaded MPI.
type library struct {
	abi
	libc *libc
	path string
	// versionText is all that the library says of itself, which may take many lines.
	versionText string
	// overruled lists the assignments by which the environment had asked for a registration cache.
	overruled []string

	initThread, finalize, abort, errorString            function
	commRank, commSize, commDup, commSplit, commFree    function
	setErrhandler, isend, irecv, test, cancel           function
	improbe, mrecv, getCount, barrier                   function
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
	overruled, err := c.turnCachesOff()
	if err != nil {
		return nil, err
	}
	var reasons []string
	for _, path := range candidates(os.Getenv, ancestorPrograms()) {
		var file uintptr
		err := signals.Keep(func() (err error) {
			// Open MPI's own plugins find its symbols only if they are global.
			file, err = purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_GLOBAL)
			return err
		})
		if err == nil {
			l := &library{libc: c, overruled: overruled}
			if err := l.bind(path, file); err != nil {
				return nil, err
			}
			return l, nil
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

func init() { mpiinfo.Load = describe }

func describe() (mpiinfo.Library, error) {
	l, err := load()
	if err != nil {
		return mpiinfo.Library{}, err
	}
	return mpiinfo.Library{Path: l.path, Version: l.version(), ABI: l.name}, nil
}

// bind finds the functions and the constants of the library that path has loaded.
func (l *library) bind(path string, file uintptr) error {
	s := &symbols{file: file}
	for name, f := range map[string]*function{
		"Init_thread": &l.initThread, "Finalize": &l.finalize, "Abort": &l.abort, "Error_string": &l.errorString,
		"Comm_rank": &l.commRank, "Comm_size": &l.commSize, "Comm_dup": &l.commDup, "Comm_split": &l.commSplit,
		"Comm_free": &l.commFree, "Comm_set_errhandler": &l.setErrhandler,
		"Isend": &l.isend, "Irecv": &l.irecv, "Test": &l.test, "Cancel": &l.cancel,
		"Improbe": &l.improbe, "Mrecv": &l.mrecv, "Get_count": &l.getCount, "Barrier": &l.barrier,
		"Allreduce": &l.allreduce, "Bcast": &l.bcast, "Allgatherv": &l.allgatherv,
		"Reduce_scatter": &l.reduceScatter, "Alltoallv": &l.toAllv,
	} {
		*f = function{"MPI_" + name, s.need("MPI_" + name)}
	}
	l.path = cmp.Or(l.libc.fileOf(l.initThread.address).realPath(), path)
	if s.missing == nil {
		l.versionText = readVersionText(s)
		var err error
		l.abi, err = l.recognize(s)
		if err != nil {
			return err
		}
	}
	if s.missing != nil { // Open MPI's handles are symbols too, so recognize may have added some.
		return fmt.Errorf("%s is not Open MPI or MPICH: it lacks %s", l.path, slices.Min(s.missing))
	}
	return nil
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
