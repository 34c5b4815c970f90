//go:build linux || darwin

package mpi

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// symbols looks names up in a loaded library, and in those that it depends on.
type symbols struct {
	file    uintptr
	missing []string
}

// find returns 0 if there is no such symbol.
func (s *symbols) find(name string) uintptr {
	address, err := purego.Dlsym(s.file, name)
	if err != nil {
		return 0
	}
	return address
}

// need is find for a symbol whose absence is to be reported.
func (s *symbols) need(name string) uintptr {
	address := s.find(name)
	if address == 0 {
		s.missing = append(s.missing, name)
	}
	return address
}

// mpichDerivatives matches the versions of the libraries that have agreed to keep MPICH's ABI.
var mpichDerivatives = regexp.MustCompile(`(?i)MPICH|MVAPICH|Intel\(R\) MPI|ParaStation`)

// recognize finds the library's ABI. All ABIs have the same functions, and a handle of one crashes another, so a library
// must give a sign of which it has. Its version is not enough, since MPICH and Intel MPI each come in two.
func (l *library) recognize(s *symbols) (abi, error) {
	standard := standardABIVersion(s)
	switch {
	case standard == 1 && s.find("MPI_Comm_toint") != 0: // The drafts of this ABI lack that, and have other constants.
		return standardABI(), nil
	case standard > 0 || strings.Contains(filepath.Base(l.path), "mpi_abi"):
		return abi{}, fmt.Errorf("%s (%s) has a draft or a later version of the standard ABI, not version 1: "+
			"set VARFLOW_MPI_LIBRARY to the libmpi that comes with it", l.path, l.version())
	case s.find("ompi_mpi_comm_world") != 0:
		return openMPIABI(s.need), nil
	case s.find("MPIR_Dup_fn") != 0 || mpichDerivatives.MatchString(l.versionText): // MPICH's mpi.h names that function.
		return mpichABI(), nil
	}
	return abi{}, fmt.Errorf("%s (%s) is not Open MPI or MPICH, and has neither MPICH's ABI nor the standard one: "+
		"set VARFLOW_MPI_LIBRARY to a library that does", l.path, l.version())
}

// standardABIVersion returns the major version of the standard ABI, or -1 if the library has another ABI.
func standardABIVersion(s *symbols) int32 {
	major, minor := int32(-1), int32(-1)
	if query := s.find("MPI_Abi_get_version"); query != 0 {
		purego.SyscallN(query, uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor)))
	}
	return major
}

// readVersionText returns all that a library says of itself. The call takes no handle, and may come before the start.
func readVersionText(s *symbols) string {
	query := s.find("MPI_Get_library_version")
	if query == 0 {
		return ""
	}
	text := make([]byte, 1<<16) // MPI_MAX_LIBRARY_VERSION_STRING is at most 8192 in the known ABIs.
	var length int32
	purego.SyscallN(query, uintptr(address(text)), uintptr(unsafe.Pointer(&length)))
	return unix.ByteSliceToString(text)
}

func (l *library) version() string { return shortVersion(l.versionText) }

// shortVersion returns the name and the number with which a version's text begins.
func shortVersion(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	line, _, _ = strings.Cut(line, ", package:")
	words := strings.Fields(line)
	if len(words) == 0 {
		return "unknown version"
	}
	return strings.Join(words, " ")
}
