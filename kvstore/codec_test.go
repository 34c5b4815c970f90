package kvstore

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/tensor"
)

func TestCodesHaveMXNetsLayout(t *testing.T) {
	grad := []float32{0.7, -0.6, 0.2, 0.5, -0.5, 0, 1.7, -0.49}
	for c, want := range map[Compression][]string{TwoBit(0.5): {"e38c0000", "e38e0000"}, OneBit(0): {"b2000000", "87000000"}} {
		residual := make([]float32, len(grad))
		for _, codes := range want {
			require.Equal(t, codes, hex.EncodeToString(c.encode(residual, grad)))
		}
	}
}

func FuzzMessages(f *testing.F) {
	f.Add((&message{kind: kindPush, key: "w", shape: []int{2}, compression: TwoBit(1), segments: []segment{{1, 2}}}).appendTo(nil))
	f.Add(appendState(nil, statePiece{tensor.I64, pieceScalar, make([]byte, 8)}))
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := parseMessage(data); err == nil {
			again, err := parseMessage(m.appendTo(nil))
			require.NoError(t, err)
			require.Equal(t, m.appendTo(nil), again.appendTo(nil))
		}
		pieces, err := parseState(data)
		for _, p := range pieces {
			require.True(t, err != nil || p.dtype.Size() > 0)
		}
	})
}
