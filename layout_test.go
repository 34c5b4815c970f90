package varflow_test

import (
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/varflow/varflow/"

// rows is the layout of docs/architecture.md. A package links only those of the rows below its own, itself or through an
// internal one. A folder stands for its subfolders too, unless they are named.
var rows = [][]string{
	{"cmd", "examples"},
	{"benchmarks"},
	{"testutil"},
	{"elastic", "kvstore"},
	{"horovod", "kvstore/modelstore"},
	{"engine/trace", "status", "kvstore/internal/pieces", "elastic/rendezvous"},
	{"engine", "collective", "ops/linalg", "ops/optim"},
	{"collective/local", "collective/shm", "collective/tcp", "collective/mpi"},
	{"collective/backend", "device/opencl"},
	{"device"},
	{"ops", "tensor"},
	{"vars", "callback", "status/live"},
}

// layers are the folders of internal/, each with the highest entry of rows that it may link. Within internal/, a folder
// links only those that come after it.
var layers = []layer{
	{"testsupport", "engine"},
	{"agree", "collective"},
	{"comm", "collective/backend"},
	{"launch", ""},
	{"data", "tensor"},
	{"sched", "ops"},
	{"base", ""},
}

type layer struct{ folder, highest string }

// layerOf returns the index in layers of a package in internal/, or -1.
func layerOf(pkg string) int {
	return slices.IndexFunc(layers, func(l layer) bool {
		return strings.HasPrefix(pkg+"/", module+"internal/"+l.folder+"/")
	})
}

// place returns the row and the entry of a package, or -1.
func place(pkg string) (row int, entry string) {
	for entry = strings.TrimPrefix(pkg, module); entry != "."; entry = path.Dir(entry) {
		if row = slices.IndexFunc(rows, func(r []string) bool { return slices.Contains(r, entry) }); row >= 0 {
			return row, entry
		}
	}
	return -1, ""
}

// linked returns what each package links, for those in internal/ and for all others.
func linked(t *testing.T, goos string) (internal, packages map[string][]string) {
	cmd := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")
	cmd.Env = append(os.Environ(), "GOOS="+goos, "CGO_ENABLED=0")
	out, err := cmd.Output()
	require.NoError(t, err)
	internal, packages = map[string][]string{}, map[string][]string{}
	for line := range strings.Lines(string(out)) {
		switch names := strings.Fields(line); {
		case strings.HasPrefix(names[0], module+"internal/"):
			internal[names[0]] = names[1:]
		case strings.HasPrefix(names[0], module):
			packages[names[0]] = names[1:]
		}
	}
	require.Contains(t, packages[module+"engine"], module+"vars")
	return internal, packages
}

func TestAPackageLinksOnlyTheRowsBelow(t *testing.T) {
	for _, goos := range []string{"linux", "darwin", "windows"} {
		_, packages := linked(t, goos)
		for pkg, dependencies := range packages {
			row, entry := place(pkg)
			require.GreaterOrEqual(t, row, 0, "%s is in no row", pkg)
			for _, dependency := range dependencies {
				if _, ours := packages[dependency]; ours {
					below, other := place(dependency)
					assert.True(t, below > row || other == entry, "on %s, %s links %s", goos, pkg, dependency)
				}
			}
		}
	}
}

func TestTheFoldersOfInternalAreLayers(t *testing.T) {
	internal, packages := linked(t, "linux")
	for pkg, dependencies := range internal {
		own := layerOf(pkg)
		require.GreaterOrEqual(t, own, 0, "%s is in no layer", pkg)
		highest := len(rows)
		if layers[own].highest != "" {
			highest, _ = place(layers[own].highest)
		}
		for _, dependency := range dependencies {
			if _, ours := internal[dependency]; ours {
				assert.GreaterOrEqual(t, layerOf(dependency), own, "%s links %s", pkg, dependency)
			}
			if _, ours := packages[dependency]; ours {
				row, _ := place(dependency)
				assert.GreaterOrEqual(t, row, highest, "%s links %s", pkg, dependency)
			}
		}
	}
}

func TestHeavyDependenciesStayWhereTheyAreNeeded(t *testing.T) {
	_, packages := linked(t, "linux")
	for pkg, dependencies := range packages {
		row, entry := place(pkg)
		all := strings.Join(dependencies, " ")
		if entry == "engine" {
			assert.NotRegexp(t, `gonum|varflow/(collective|tensor)`, all, pkg)
		}
		if row > 0 {
			assert.NotRegexp(t, `cobra|progressbar|gonum.org/v1/plot|gomlx`, all, pkg)
			assert.Equal(t, entry == "collective/mpi" || entry == "device/opencl", strings.Contains(all, "purego"), pkg)
		}
	}
}
