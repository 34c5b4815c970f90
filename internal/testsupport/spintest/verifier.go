package spintest

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Config is one configuration of a model.
type Config struct {
	Model   string // the path of its file
	Defines string // its macros, separated by spaces

	// Liveness checks the model's LTL formula, beside its assertions. Without it, a search looks for deadlocks instead.
	Liveness bool

	// Large has the verifier optimized. For a small search, that takes longer than it saves.
	Large bool
}

// Verifier is the program that spin generates for one configuration of a model.
type Verifier struct {
	dir  string
	args []string
}

// Build generates and compiles a verifier, which lasts until the test ends.
func Build(t *testing.T, c Config) Verifier {
	t.Helper()
	// The arguments omit the list of unreached statements, and size the hash table.
	v := Verifier{dir: t.TempDir(), args: []string{"-n", "-w22"}}
	model, err := os.ReadFile(c.Model)
	require.NoError(t, err)
	name := filepath.Base(c.Model)
	require.NoError(t, os.WriteFile(filepath.Join(v.dir, name), model, 0o600))

	var defines []string
	for define := range strings.FieldsSeq(c.Defines) {
		defines = append(defines, "-D"+define)
	}
	v.run(t, "spin", append(defines, "-a", name)...)

	// Every step touches shared state, so partial-order reduction would find nothing to reduce. MEMLIM is in megabytes.
	flags := []string{"-w", "-DNOREDUCE", "-DPRINTF", "-DMEMLIM=1024", "-o", "pan", "pan.c"}
	if c.Large {
		flags = append(flags, "-Og")
	}
	if c.Liveness {
		v.args = append(v.args, "-a")
	} else {
		flags = append(flags, "-DSAFETY", "-DNOCLAIM")
	}
	v.run(t, "gcc", flags...)
	return v
}

// Search explores the model's states until it has seen them all, or has found a violation. The arguments are pan's.
func (v Verifier) Search(t *testing.T, args ...string) Report {
	t.Helper()
	return Report(v.run(t, filepath.Join(v.dir, "pan"), slices.Concat(v.args, args)...))
}

// Prove fails the test unless a search sees every state, finds no violation, and reaches all the milestones.
func (v Verifier) Prove(t *testing.T, milestones []string) {
	t.Helper()
	began := time.Now()
	r := v.Search(t)
	require.Empty(t, r.Violation(), "%s", r)
	require.True(t, r.exhaustive(), "the search was truncated:\n%s", r)
	assert.Subset(t, r.milestones(), milestones)
	t.Logf("%s states in %.1f s", r.find(`(\S+) states, stored`), time.Since(began).Seconds())
}

func (v Verifier) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = v.dir
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s:\n%s", cmd, output)
	return string(output)
}
