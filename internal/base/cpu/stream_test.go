package cpu

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCopyStreamingAtEveryAlignment(t *testing.T) {
	src := make([]byte, 5*LineSize)
	for i := range src {
		src[i] = byte(i%250 + 1)
	}
	for offset := range LineSize + 1 {
		for size := range 4 * LineSize {
			got, want := make([]byte, 6*LineSize), make([]byte, 6*LineSize)
			CopyStreaming(got[offset:][:size], src[3:][:size])
			copy(want[offset:], src[3:][:size])
			require.True(t, bytes.Equal(want, got), "%d bytes at %d", size, offset)
		}
	}
}
