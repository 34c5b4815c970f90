package compress

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCodesHaveMXNetsLayout(t *testing.T) {
	grad := []float32{0.7, -0.6, 0.2, 0.5, -0.5, 0, 1.7, -0.49}
	for scheme, want := range map[Scheme][]string{{2, 0.5}: {"e38c0000", "e38e0000"}, {1, 0}: {"b2000000", "87000000"}} {
		residual := make([]float32, len(grad))
		for _, codes := range want {
			require.Equal(t, codes, hex.EncodeToString(scheme.Encode(residual, grad)))
		}
	}
}
