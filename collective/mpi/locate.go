//go:build linux || darwin

package mpi

import (
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/varflow/varflow/internal/launch/launcher"
)

// A launcher talks to its ranks in a protocol that only some libraries speak. Its variables tell which family of library
// that is, and the place of its program tells which installation. The loader cannot be left to choose, because it
// searches everywhere for one name before it tries the next, and Debian's MPICH has a name of its own.

// launcherKind is what a launcher's variables tell of the libraries that can run under it.
type launcherKind int

const (
	noLauncher      launcherKind = iota
	openMPILauncher              // mpirun and prterun
	pmiLauncher                  // the mpiexec of MPICH and of its derivatives, and srun --mpi=pmi2
	pmixLauncher                 // srun --mpi=pmix
)

// findLauncherKind tries srun's PMIx last, since the other launchers may run inside it.
func findLauncherKind(getenv func(string) string) launcherKind {
	switch {
	case getenv("OMPI_COMM_WORLD_RANK") != "":
		return openMPILauncher
	case getenv("PRTE_LAUNCHED") != "" && getenv("MPI_LOCALRANKID") == "": // MPICH's launcher sets the second
		return openMPILauncher
	case launcher.HasOwnPMI(getenv) || getenv("PMI_PORT") != "":
		return pmiLauncher
	case getenv("PMIX_RANK") != "":
		return pmixLauncher
	}
	return noLauncher
}

// launcherPrograms are those that start ranks on a node, and are installed together with a library.
var launcherPrograms = map[launcherKind][]string{
	openMPILauncher: {"orterun", "orted", "prte", "prted", "prterun"},
	pmiLauncher:     {"hydra_pmi_proxy", "pmi_proxy", "mpiexec.gforker", "mpispawn"},
}

// libraryNames has the names of each family's files, with the best first.
type libraryNames struct {
	openMPI, mpich []string
	standard       string
	// pathVariable lists the directories that the loader searches first.
	pathVariable string
}

func namesOn(goos string) libraryNames {
	if goos == "darwin" {
		return libraryNames{[]string{"libmpi.40.dylib"}, []string{"libmpi.12.dylib"}, "libmpi_abi.1.dylib", "DYLD_LIBRARY_PATH"}
	}
	return libraryNames{[]string{"libmpi.so.40"}, []string{"libmpich.so.12", "libmpi.so.12"}, "libmpi_abi.so.1", "LD_LIBRARY_PATH"}
}

// candidates returns the libraries to try, in order: first files that exist, and then names for the loader to find.
// ancestors are the programs of this process's parent, of its parent, and so on.
func candidates(getenv func(string) string, ancestors []string) []string {
	if path := getenv("VARFLOW_MPI_LIBRARY"); strings.TrimSpace(path) != "" {
		return []string{path}
	}
	all := namesOn(runtime.GOOS)
	kind := findLauncherKind(getenv)
	names := slices.Concat(all.openMPI, all.mpich)
	switch kind {
	case openMPILauncher:
		names = all.openMPI
	case pmiLauncher:
		names = all.mpich
	}
	// A library with the standard ABI may be of either family, so it is the last resort.
	lastResort := []string{all.standard}

	prefix := launcherPrefix(kind, ancestors)
	if prefix == "/usr" {
		// The loader knows where the system's libraries are, and still lets a user replace one by its name.
		return slices.Concat(names, lastResort)
	}
	searchPath := filepath.SplitList(getenv(all.pathVariable))
	// Open MPI 5 names its own directory, because its launcher may be installed apart from it.
	files := existing(slices.Concat(directoriesOf(prefix, searchPath), searchPath, []string{getenv("OMPI_LIBDIR_LOC")}), names)
	if kind == pmixLauncher {
		files = slices.DeleteFunc(files, func(file string) bool {
			return slices.Contains(all.mpich, filepath.Base(file)) && !speaksPMIx(getenv, file)
		})
	}
	return slices.Concat(files, names, lastResort)
}

// launcherPrefix returns the directory under which the nearest launcher of a kind is installed, or "".
func launcherPrefix(kind launcherKind, ancestors []string) string {
	for _, program := range ancestors {
		if slices.Contains(launcherPrograms[kind], filepath.Base(program)) {
			return filepath.Dir(filepath.Dir(program))
		}
	}
	return ""
}

// directoriesOf returns where an installation keeps its libraries. It may have several builds, as Intel MPI does, so
// those on the search path come first.
func directoriesOf(prefix string, searchPath []string) []string {
	if prefix == "" {
		return nil
	}
	var directories []string
	for _, directory := range searchPath {
		target, err := filepath.EvalSymlinks(directory)
		if err == nil && strings.HasPrefix(target, prefix+"/") {
			directories = append(directories, directory)
		}
	}
	for _, name := range []string{"lib", "lib64", "lib/release"} {
		directories = append(directories, filepath.Join(prefix, name))
	}
	return directories
}

// existing returns the files that have one of the names, a directory at a time. It leaves relative directories to the
// loader.
func existing(directories, names []string) (files []string) {
	for _, directory := range directories {
		for _, name := range names {
			file := filepath.Join(directory, name)
			if _, err := os.Stat(file); err == nil && filepath.IsAbs(file) && !slices.Contains(files, file) {
				files = append(files, file)
			}
		}
	}
	return files
}

// speaksPMIx tells whether a library of MPICH's family was built with PMIx, or is told to load it. Most are not.
func speaksPMIx(getenv func(string) string, file string) bool {
	if strings.Contains(getenv("I_MPI_PMI_LIBRARY"), "pmix") {
		return true
	}
	library, err := elf.Open(file)
	if err != nil {
		return false
	}
	defer func() { _ = library.Close() }()
	needed, _ := library.ImportedLibraries()
	return slices.ContainsFunc(needed, func(name string) bool { return strings.HasPrefix(name, "libpmix.") })
}
