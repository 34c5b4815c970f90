package mnistdata

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func idx(data []byte, dims ...uint32) []byte {
	file, _ := binary.Append(nil, binary.BigEndian, append([]uint32{0x800 + uint32(len(dims))}, dims...))
	return append(file, data...)
}

func zipped(data []byte) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write(data)
	_ = w.Close()
	return b.Bytes()
}

var (
	images = idx(bytes.Repeat([]byte{7}, 2*Pixels), 2, Side, Side)
	labels = idx([]byte{3, 9}, 2)
)

// folder has each spelling once, and a zipped file with no suffix.
func folder(t *testing.T, replaced map[string][]byte) string {
	files := map[string][]byte{
		"train-images-idx3-ubyte": zipped(images), "train-labels.idx1-ubyte": labels,
		"t10k-images.idx3-ubyte.gz": zipped(images), "t10k-labels-idx1-ubyte.gz": zipped(labels),
	}
	maps.Copy(files, replaced)
	dir := t.TempDir()
	for name, data := range files {
		if data != nil {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		}
	}
	return dir
}

func TestLoad(t *testing.T) {
	train, test, err := Load(t.Context(), folder(t, nil))
	require.NoError(t, err)
	require.Equal(t, train, test)
	require.Equal(t, []byte{3, 9}, train.Labels)
	require.Equal(t, bytes.Repeat([]byte{7}, Pixels), train.Image(1))
}

func TestABadFileIsNamed(t *testing.T) {
	const imagesName, labelsName = "train-images-idx3-ubyte", "train-labels.idx1-ubyte"
	corrupt := zipped(images)
	corrupt[len(corrupt)-6]++
	for _, c := range []struct {
		name, want string
		data       []byte
	}{
		{imagesName, "is missing", nil},
		{imagesName, "truncated", []byte{}},
		{imagesName, "truncated: 984 of 1568", images[:1000]},
		{imagesName, "truncated", zipped(images)[:30]},
		{imagesName, "checksum", corrupt},
		{imagesName, "more than the 1568 bytes", append(slices.Clone(images), 0)},
		{imagesName, "[32 32], not [28 28]", idx(nil, 1, 32, 32)},
		{imagesName, "4000000000 items", idx(nil, 4e9, Side, Side)},
		{labelsName, "wrong kind of file", images},
		{labelsName, "has 1 labels", idx([]byte{1}, 1)},
		{labelsName, "label 10", idx([]byte{1, 10}, 2)},
	} {
		_, _, err := Load(t.Context(), folder(t, map[string][]byte{c.name: c.data}))
		require.ErrorContains(t, err, c.want)
		require.ErrorContains(t, err, c.name)
	}
}

func FuzzReadIDX(f *testing.F) {
	f.Add(idx([]byte{1, 2, 3, 4}, 2, 2))
	f.Add(zipped(idx([]byte{1, 2}, 1, 2)))
	f.Fuzz(func(t *testing.T, file []byte) {
		if data, err := readIDX(bytes.NewReader(file), 2); err == nil {
			require.NotEmpty(t, data)
			require.Zero(t, len(data)%2)
		}
	})
}
