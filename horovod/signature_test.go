package horovod

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/tensor"
)

func FuzzSignature(f *testing.F) {
	sig := newSignature(kindBroadcast, tensor.New[int8](2, 3))
	f.Add(sig.encode())
	f.Fuzz(func(t *testing.T, text string) {
		require.NotEmpty(t, describe(text))
		if sig, err := parseSignature(text); err == nil {
			require.Equal(t, describe(text), describe(sig.encode()))
		}
	})
}
