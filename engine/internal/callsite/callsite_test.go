package callsite

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A prefix that names no package matches no function, and errors then give a line of the library.
func TestEveryPusherIsAPackage(t *testing.T) {
	for _, prefix := range pushers {
		files, err := filepath.Glob(filepath.Join("../../..", strings.TrimSuffix(prefix, "."), "*.go"))
		require.NoError(t, err)
		assert.NotEmpty(t, files, prefix)
	}
}
