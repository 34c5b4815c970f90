package horovod

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/tensor"
)

func FuzzSignature(f *testing.F) {
	r := newTemplate(address{}, kindBroadcast, nil)
	r.setLayouts(tensor.New[int8](2, 3))
	f.Add(r.appendTo(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		text := agree.Signature(data)
		require.NotEmpty(t, describe(text))
		if sig, err := parseSignature(text); err == nil {
			require.Equal(t, describe(text), describe(sig.encodeOr("")))
		}
	})
}
