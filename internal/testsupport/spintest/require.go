package spintest

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/emulator"
)

// variable, if it is set, makes a missing tool a failure, and adds the larger configurations and all variants.
const variable = "VARFLOW_TEST_SPIN"

// Require skips the test if a tool is missing, or fails it if VARFLOW_TEST_SPIN is set.
func Require(t *testing.T) {
	t.Helper()
	emulator.Skip(t, "spin would only repeat its work, since a model is the same on every processor")
	for _, tool := range []string{"spin", "gcc"} { // Spin itself runs gcc, as its preprocessor.
		if _, err := exec.LookPath(tool); err != nil {
			require.Empty(t, os.Getenv(variable), "%s is set, so the model must be checked: %v", variable, err)
			t.Skipf("checking the model needs %s: %v", tool, err)
		}
	}
}

// SkipUnlessThorough skips the test unless VARFLOW_TEST_SPIN is set.
func SkipUnlessThorough(t *testing.T) {
	t.Helper()
	if os.Getenv(variable) == "" {
		t.Skipf("to save time, this runs only if %s is set", variable)
	}
}
