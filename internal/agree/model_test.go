//go:build !race

// These tests run the spin model checker on testdata/matching.pml, whose opening comment explains the model. They run no
// Go code of the package, so the race detector would only repeat them.

package agree_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// spinVariable, if it is set, makes a missing tool a failure, and adds the larger configurations and all variants.
const spinVariable = "VARFLOW_TEST_SPIN"

// These are the model's milestones, grouped by what a configuration needs in order to reach them.
const (
	always       = " success closure allLeft"
	withTimeouts = " stall lateCall staleDemand"
	withJoins    = " stoodIn allJoined joinFailed"
	everything   = always + withTimeouts + withJoins
)

func TestModelKeepsItsProperties(t *testing.T) {
	requireSpin(t)
	for _, c := range []struct {
		name, defines, milestones string
		large                     bool
	}{
		{"pair", "RANKS=2 CALLS=2 JOINS=1", everything, false},
		{"chain", "RANKS=3 CHAIN CALLS=1 JOINS=0", always + withTimeouts, false},
		{"star", "RANKS=3 CALLS=1 JOINS=0", always + withTimeouts, false},
		{"pair with three calls", "RANKS=2 CALLS=3 JOINS=1", everything, true},
		{"pair with two joins", "RANKS=2 CALLS=2 JOINS=2", everything, true},
		{"pair with two names", "RANKS=2 NAMES=2 CALLS=1 JOINS=1", everything, true},
		{"chain with a join", "RANKS=3 CHAIN CALLS=1 JOINS=1", everything, true},
		{"star with a join", "RANKS=3 CALLS=1 JOINS=1", everything, true},
		{"chain with two calls", "RANKS=3 CHAIN CALLS=2 JOINS=0 NO_WARNINGS", always + withTimeouts, true},
		{"chain without time-outs", "RANKS=3 CHAIN CALLS=1 JOINS=1 NO_TIMEOUTS", always + withJoins, true},
		{"star without time-outs", "RANKS=3 CALLS=1 JOINS=1 NO_TIMEOUTS", always + withJoins, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			optimization := quickBuild
			if c.large {
				skipUnlessThorough(t)
				optimization = quickSearch
			}
			began := time.Now()
			r := buildVerifier(t, c.defines, optimization).search(t)
			require.Empty(t, r.violation(), "%s", r)
			require.True(t, r.exhaustive(), "the search was truncated:\n%s", r)
			assert.Subset(t, r.milestones(), strings.Fields(c.milestones))
			t.Logf("%s states in %.1f s", r.find(`(\S+) states, stored`), time.Since(began).Seconds())
		})
	}
}

// Each variant lacks one safeguard. That it fails shows that the safeguard is needed, and that the property can fail.
func TestModelNeedsEachSafeguard(t *testing.T) {
	requireSpin(t)
	const pair = "RANKS=2 CALLS=2 JOINS=1"
	for _, c := range []struct {
		variant, defines, violation string
		extra                       bool
	}{
		{"demandNewest", pair, "inTurn", true},
		{"ignoreIndex", pair, "wasCalled", true},
		{"joinedAnswers", pair, "inStep", true},
		{"noProbe", pair, "drained", true},
		{"offerMissed", pair, "inStep", false},
		{"stayBlocked", pair, "drained", true},
		{"joinEarly", pair, "inStep", true},
		{"closeEarly", pair, "fairBlame", true},
		{"joinFirst", "RANKS=3 CHAIN CALLS=1 JOINS=1", "complete", true}, // It takes an inner rank.
		{"joinOvertakes", pair, "drained", true},
		{"keepMissed", pair, "inStep", true},
		{"stayJoined", pair, "sameOrder", true},
		{"dropCalls", pair, "endsOnce", true},
		{"leaveJoined", pair, "sameOrder", false},
		{"ignoreLoss", pair, "invalid end state", false},
	} {
		t.Run(c.variant, func(t *testing.T) {
			if c.extra {
				skipUnlessThorough(t)
			}
			r := buildVerifier(t, c.defines+" VARIANT="+c.variant, quickBuild).search(t)
			assert.Equal(t, c.violation, r.violation(), "%s", r)
		})
	}
}

// A verifier that runs out of depth or memory reports no error and exits with 0, which must not pass for a proof.
func TestModelTruncatedSearchIsNoticed(t *testing.T) {
	requireSpin(t)
	v := buildVerifier(t, "RANKS=2 CALLS=1 JOINS=0", quickBuild)
	assert.True(t, v.search(t).exhaustive())
	assert.False(t, v.search(t, "-m10").exhaustive(), "with a depth of 10")
	assert.False(t, v.search(t, "-w28").exhaustive(), "with a hash table beyond the limit on memory")
}

func requireSpin(t *testing.T) {
	t.Helper()
	for _, tool := range []string{"spin", "gcc"} { // Spin itself runs gcc, as its preprocessor.
		if _, err := exec.LookPath(tool); err != nil {
			require.Empty(t, os.Getenv(spinVariable), "%s is set, so the model must be checked: %v", spinVariable, err)
			t.Skipf("checking the model needs %s: %v", tool, err)
		}
	}
}

func skipUnlessThorough(t *testing.T) {
	t.Helper()
	if os.Getenv(spinVariable) == "" {
		t.Skipf("to save time, this runs only if %s is set", spinVariable)
	}
}

// These are the compiler's levels of optimization. For a small search, optimizing takes longer than it saves.
const (
	quickBuild  = "-O0"
	quickSearch = "-Og"
)

// verifier is the program that spin generates for one configuration of the model.
type verifier struct{ dir string }

// buildVerifier takes the model's macros, separated by spaces.
func buildVerifier(t *testing.T, defines, optimization string) verifier {
	t.Helper()
	v := verifier{t.TempDir()}
	model, err := os.ReadFile("testdata/matching.pml")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(v.dir, "matching.pml"), model, 0o600))

	var args []string
	for define := range strings.FieldsSeq(defines) {
		args = append(args, "-D"+define)
	}
	v.run(t, "spin", append(args, "-a", "matching.pml")...)

	// Every step touches shared state, so partial-order reduction would find nothing to reduce. MEMLIM is in megabytes.
	v.run(t, "gcc", optimization, "-w", "-DSAFETY", "-DNOREDUCE", "-DPRINTF", "-DMEMLIM=1024", "-o", "pan", "pan.c")
	return v
}

// search explores the model's states until it has seen them all, or has found a violation.
func (v verifier) search(t *testing.T, args ...string) report {
	t.Helper()
	defaults := []string{"-n", "-w22"} // These omit the list of unreached statements, and size the hash table.
	return report(v.run(t, filepath.Join(v.dir, "pan"), append(defaults, args...)...))
}

func (v verifier) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = v.dir
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s:\n%s", cmd, output)
	return string(output)
}

// report is what a verifier prints. Its exit status says nothing about what it found.
type report string

// violation returns the property that failed, or spin's own words for another error. It is empty if there was none.
func (r report) violation() string {
	return r.find(`pan:\d+: (?:assertion violated )?(.*) \(at depth`)
}

// exhaustive tells whether the search saw every state, and found no error.
func (r report) exhaustive() bool {
	truncation := r.find(`(Search not completed|max search depth too small|MEMLIM bound|out of memory)`)
	return truncation == "" && r.find(`errors: (\d+)`) == "0"
}

func (r report) milestones() (names []string) {
	for line := range strings.Lines(string(r)) {
		if name, ok := strings.CutPrefix(line, "reached "); ok {
			names = append(names, strings.TrimSpace(name))
		}
	}
	return names
}

// find returns the group of the first match of a pattern, or an empty string.
func (r report) find(pattern string) string {
	if match := regexp.MustCompile(pattern).FindStringSubmatch(string(r)); match != nil {
		return match[1]
	}
	return ""
}
