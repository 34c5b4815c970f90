package mpi

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"
)

func TestALibraryIsRecognizedOrRefused(t *testing.T) {
	const notStandard = "has a draft or a later version of the standard ABI"
	for _, c := range []struct {
		file, version, macros string
		abi, refusal          string
	}{
		{version: "MPI VERSION    : CRAY MPICH version 8.1.28", abi: "MPICH"},
		{version: "MVAPICH2 Version      :\t2.3.7", abi: "MPICH"},
		{version: "ParaStation MPI 5.9", abi: "MPICH"},
		{version: "A vendor's own name", macros: "-DEXTRA_SYMBOL=MPIR_Dup_fn", abi: "MPICH"},
		{version: "MPICH Version: 5.0", macros: "-DABI_VERSION=-1 -DEXTRA_SYMBOL=MPI_Comm_toint", abi: "MPICH"},
		{version: "MPICH Version: 5.0", macros: "-DABI_VERSION=1 -DEXTRA_SYMBOL=MPI_Comm_toint", abi: "standard MPI"},
		{version: "MPICH Version: 9.0", macros: "-DABI_VERSION=2 -DEXTRA_SYMBOL=MPI_Comm_toint", refusal: notStandard},
		{version: "MPICH Version: 4.3", macros: "-DABI_VERSION=1", refusal: notStandard},
		{version: "MPICH Version: 4.2", file: "_abi", refusal: notStandard},
		{version: "Open MPI v4", macros: "-DEXTRA_SYMBOL=ompi_mpi_comm_world", refusal: "it lacks ompi_mpi_byte"},
		{version: "Acme MPI 1.0", refusal: "libmpi.so (Acme MPI 1.0) is not Open MPI or MPICH"},
	} {
		flags := append(strings.Fields(c.macros), fmt.Sprintf("-DVERSION=%q", c.version))
		path := compile(t, "fake.c", "libmpi"+c.file+".so", flags...)
		file, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
		require.NoError(t, err)
		libc, err := loadLibc()
		require.NoError(t, err)

		l := &library{libc: libc}
		err = l.bind(path, file)
		if c.refusal != "" {
			require.ErrorContains(t, err, c.refusal)
			continue
		}
		require.NoError(t, err)
		require.Equal(t, c.abi, l.name, c.version)
	}
}

func FuzzShortVersion(f *testing.F) {
	for text, want := range map[string]string{
		"MPICH Version:\t4.0.2\nMPICH Release date:":        "MPICH Version: 4.0.2",
		"Open MPI v4.1.4, package: Debian OpenMPI, ident: ": "Open MPI v4.1.4",
		" \n": "unknown version",
	} {
		require.Equal(f, want, shortVersion(text))
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		require.Regexp(t, `^[^\n\t]+$`, shortVersion(text))
	})
}
