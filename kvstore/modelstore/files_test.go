package modelstore_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/ranktest"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/tensor"
)

func sample(iteration int) *modelstore.Checkpoint {
	return &modelstore.Checkpoint{Iteration: iteration, Tensors: map[string]*tensor.Tensor{
		`layer/"w"`: tensor.Wrap([]float32{1, 2, 3, 4, 5, float32(iteration)}, 2, 3),
		"half":      tensor.Wrap([]tensor.BFloat16{tensor.ToBFloat16(-2)}),
		"steps":     tensor.Wrap([]int64{7}).Reshape(),
		"none":      tensor.New[uint8](0, 4),
	}}
}

func requireSame(t *testing.T, want, got *modelstore.Checkpoint) {
	t.Helper()
	require.Equal(t, want.Iteration, got.Iteration)
	require.True(t, maps.EqualFunc(want.Tensors, got.Tensors, func(a, b *tensor.Tensor) bool {
		return a.Like(b) && bytes.Equal(a.Buffer().Bytes(), b.Buffer().Bytes())
	}), "%v", got.Tensors)
}

func save(t *testing.T, dir string, iteration, keep int) string {
	path, err := modelstore.Save(dir, sample(iteration), keep)
	require.NoError(t, err)
	return path
}

func TestTheStoredFormatOpens(t *testing.T) {
	c, err := modelstore.Load("testdata/v1.safetensors")
	require.NoError(t, err)
	requireSame(t, sample(12), c)
}

func TestAFileOfAnotherToolLoadsAsWeights(t *testing.T) {
	write := func(header string, data ...byte) string {
		path := filepath.Join(t.TempDir(), "model.safetensors")
		require.NoError(t, os.WriteFile(path, slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), data), 0o600))
		return path
	}
	c, err := modelstore.Load(write(`{"__metadata__":{"format":"pt"},"b":{"dtype":"F32","shape":[1],"data_offsets":[1,5]},`+
		`"a":{"dtype":"I8","shape":[],"data_offsets":[0,1]}} `, 255, 0, 0, 0x80, 0x3f))
	require.NoError(t, err)
	requireSame(t, &modelstore.Checkpoint{Tensors: map[string]*tensor.Tensor{"a": tensor.Wrap([]int8{-1}).Reshape(), "b": tensor.Wrap([]float32{1})}}, c)
}

func TestADamagedFileIsNamedAndTheOneBeforeUsed(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	c, damaged, err := modelstore.Latest(dir)
	require.True(t, c == nil && damaged == nil && err == nil)
	var paths []string
	for iteration := 8; iteration <= 11; iteration++ {
		paths = append(paths, save(t, dir, iteration, 2))
	}
	require.NoFileExists(t, paths[1])

	whole, err := os.ReadFile(paths[3])
	require.NoError(t, err)
	for i := range whole {
		flipped := slices.Clone(whole)
		flipped[i] ^= 0x40
		for _, file := range [][]byte{whole[:i], flipped} {
			require.NoError(t, os.WriteFile(paths[3], file, 0o600))
			c, damaged, err := modelstore.Latest(dir)
			require.NoError(t, err)
			requireSame(t, sample(10), c)
			require.ErrorContains(t, damaged[0], paths[3])
		}
	}

	require.NoError(t, os.Remove(paths[2]))
	_, _, err = modelstore.Latest(dir)
	require.ErrorContains(t, err, paths[3], "to start from nothing would lose the run in silence")

	save(t, dir, 1, 0)
	require.NoError(t, os.WriteFile(paths[3], bytes.Replace(whole, []byte(`version":"2","varflow.header_sha256"`), []byte(`version":"30","varflow.header_sha25"`), 1), 0o600))
	_, _, err = modelstore.Latest(dir)
	require.ErrorContains(t, err, "newer varflow")
}

// saveForEver is a process that is there to be killed.
func saveForEver(dir string) {
	c := &modelstore.Checkpoint{Tensors: map[string]*tensor.Tensor{"w": tensor.New[float32](1 << 18)}}
	for ; ; c.Iteration++ {
		if _, err := modelstore.Save(dir, c, 1); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		fmt.Printf("saved %d.\n", c.Iteration)
	}
}

func TestAKillLeavesTheLastGoodCheckpoint(t *testing.T) {
	for round := range 8 {
		dir := t.TempDir()
		saver := ranktest.Start(t, dir, nil, ranktest.Self(t))
		saver.Expect(fmt.Sprintf("saved %d.", round))
		time.Sleep(time.Duration(round) * 300 * time.Microsecond) // to vary where in a save the kill falls
		require.NoError(t, saver.Kill())
		saver.Finish()

		c, damaged, err := modelstore.Latest(dir)
		require.NoError(t, errors.Join(append(damaged, err)...))
		require.GreaterOrEqual(t, c.Iteration, round)
		save(t, dir, c.Iteration+1, 1)
		left, err := os.ReadDir(dir)
		require.NoError(t, err)
		require.Len(t, left, 1)
	}
}

func TestAFailedWriteLosesNothing(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("it limits the size of files with the shell's ulimit")
	}
	dir := t.TempDir()
	save(t, dir, 0, 1)
	output, status := ranktest.Start(t, dir, nil, "sh", "-c", `ulimit -f 100; exec "$0"`, ranktest.Self(t)).Finish()
	require.Equal(t, 1, status)
	require.Regexp(t, `saving .*checkpoint-00000000.safetensors: .*too large`, output)
	c, _, err := modelstore.Latest(dir)
	require.NoError(t, err)
	requireSame(t, sample(0), c)
}

func FuzzLoad(f *testing.F) {
	stored, err := os.ReadFile("testdata/v1.safetensors")
	require.NoError(f, err)
	f.Add(stored)
	path := filepath.Join(f.TempDir(), "file")
	f.Fuzz(func(t *testing.T, file []byte) {
		require.NoError(t, os.WriteFile(path, file, 0o600))
		if c, err := modelstore.Load(path); err == nil && c.Iteration != 0 {
			requireSame(t, sample(12), c)
		}
	})
}
