package mnisttest

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/examples/internal/mnistdata"
)

// Stripes writes a set that is easy to learn, in which an image's label is its one dark row among the first ten.
// It returns the folder.
func Stripes(t *testing.T, images int) string {
	pixels, labels := make([]byte, images*mnistdata.Pixels), make([]byte, images)
	for i := range labels {
		labels[i] = byte(i % mnistdata.Classes)
		copy(pixels[i*mnistdata.Pixels+int(labels[i])*mnistdata.Side:], bytes.Repeat([]byte{byte(255 - i%50)}, mnistdata.Side))
	}
	dir := t.TempDir()
	write := func(name string, data []byte, header ...uint32) {
		file, err := binary.Append(nil, binary.BigEndian, header)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), append(file, data...), 0o600))
	}
	for _, set := range []string{"train", "t10k"} {
		write(set+"-images-idx3-ubyte", pixels, 0x803, uint32(images), mnistdata.Side, mnistdata.Side)
		write(set+"-labels-idx1-ubyte", labels, 0x801, uint32(images))
	}
	return dir
}
