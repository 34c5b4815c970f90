//go:build linux || darwin

package modelstore_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/kvstore/modelstore"
)

func TestOnlyLoadWaitsForAPipe(t *testing.T) {
	dir := t.TempDir()
	pipe := filepath.Join(dir, nameOf(12))
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	save(t, dir, 13, 2)
	require.ErrorContains(t, loadInto(t, pipe, nil), "not a regular file")

	go func() { assert.NoError(t, os.WriteFile(pipe, must(os.ReadFile("testdata/v2.safetensors")), 0)) }()
	requireSame(t, golden(), must(modelstore.Load(pipe)))
}
