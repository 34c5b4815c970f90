package varflow_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheReadmeShowsTheExample(t *testing.T) {
	words := func(path string) string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return strings.Join(strings.Fields(string(text)), " ")
	}
	_, rest, found := strings.Cut(words("README.md"), "```go ")
	require.True(t, found)
	snippet, _, _ := strings.Cut(rest, " ```")
	require.Contains(t, words("example_test.go"), snippet)
}

func TestTheEngineLinksNothingHeavy(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "./engine").Output()
	require.NoError(t, err)
	require.Contains(t, string(out), "varflow/vars")
	require.NotRegexp(t, `gonum|cobra|purego|varflow/(collective|tensor)`, string(out))
}
