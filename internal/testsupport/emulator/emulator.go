package emulator

import (
	"os"
	"testing"
)

// Active tells whether the tests run under an emulator.
func Active() bool { return os.Getenv("VARFLOW_TEST_EMULATED") != "" }

// Skip skips the test under an emulator, and gives the reason.
func Skip(t testing.TB, reason string) {
	t.Helper()
	if Active() {
		t.Skip("under emulation, " + reason)
	}
}
