package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/internal/testsupport/opencltest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// output returns the lines of a run, which succeeds only if the ranks end with the same weights.
func output(t *testing.T, args ...string) (lines []string, hash string) {
	opencltest.Need(t)
	var out strings.Builder
	require.NoError(t, run(t.Context(), args, &out))
	lines = strings.Split(strings.TrimSpace(out.String()), "\n")
	hash = lines[len(lines)-2]
	require.Regexp(t, `^weights sha256 [0-9a-f]{64} on all 2 ranks$`, hash)
	return lines, hash
}

func TestItLearnsAlsoAfterAFailedStep(t *testing.T) {
	lines, _ := output(t, "-steps", "120", "-fail-step", "5")
	assert.Regexp(t, `^test accuracy [89]\d\.\d%$`, lines[len(lines)-1])
}

func TestAFailedKernelSkipsTheStepOnBothRanks(t *testing.T) {
	_, afterThree := output(t, "-steps", "3")
	_, afterFour := output(t, "-steps", "4")
	require.NotEqual(t, afterThree, afterFour)

	lines, hash := output(t, "-steps", "4", "-fail-step", "3")
	assert.Equal(t, afterThree, hash)
	const cause = `rank 1: op "hidden gradient": kernel weight_gradient: clEnqueueNDRangeKernel: CL_INVALID_WORK_`
	for _, skip := range []string{"rank 0 skips step 3: ", "rank 1 skips step 3: "} {
		assert.Contains(t, strings.Join(lines, "\n"), skip+cause)
	}
}

func TestTheTraceHasTheQueuesTrack(t *testing.T) {
	file := filepath.Join(t.TempDir(), "trace.json")
	output(t, "-steps", "2", "-trace", file)
	timeline, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Contains(t, string(timeline), "opencl:0 compute")
	assert.Contains(t, string(timeline), "hidden gradient")
}

func TestBadFlagsAreExplained(t *testing.T) {
	for want, args := range map[string][]string{
		"only 3 steps":        {"-steps", "3", "-fail-step", "3"},
		"want 0 or more":      {"-steps", "-1"},
		"unexpected argument": {"3"},
		"no such driver":      {"-device", "abacus"},
	} {
		assert.ErrorContains(t, run(t.Context(), args, io.Discard), want)
	}
}
