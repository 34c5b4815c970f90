package saved_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/kvstore/internal/saved"
	"github.com/varflow/varflow/tensor"
)

var sampleStates = []saved.State{
	{Kind: saved.PerWeight, DType: tensor.F32, Data: []byte{1, 2, 3, 4}},
	{Kind: saved.Scalar, DType: tensor.I64, Data: []byte{9, 0, 0, 0, 0, 0, 0, 0}},
	{Kind: saved.Remainder, DType: tensor.F32, Data: []byte{}},
}

func encode(states ...saved.State) (b []byte) {
	for _, s := range states {
		b = saved.AppendState(b, s)
	}
	return b
}

func TestStatesSurviveAppendAndParse(t *testing.T) {
	got, err := saved.ParseStates(encode(sampleStates...))
	require.NoError(t, err)
	require.Equal(t, sampleStates, got)
}

func TestMalformedStatesAreRefused(t *testing.T) {
	for name, b := range map[string][]byte{
		"an unknown kind":  encode(saved.State{Kind: saved.Remainder + 1, DType: tensor.F32}),
		"no dtype":         encode(saved.State{}),
		"an unknown dtype": encode(saved.State{DType: 200}),
		"data cut short":   encode(sampleStates...)[:5],
	} {
		_, err := saved.ParseStates(b)
		assert.ErrorIs(t, err, wire.ErrMalformed, name)
	}
}

func FuzzParseStates(f *testing.F) {
	f.Add([]byte{})
	f.Add(encode(sampleStates...))
	f.Add(encode(sampleStates...)[:5])
	f.Fuzz(func(t *testing.T, b []byte) {
		states, err := saved.ParseStates(b)
		if err != nil {
			require.ErrorIs(t, err, wire.ErrMalformed)
			return
		}
		for _, s := range states {
			require.LessOrEqual(t, s.Kind, saved.Remainder)
			require.Positive(t, s.DType.Size())
		}
		again, err := saved.ParseStates(encode(states...))
		require.NoError(t, err)
		require.Equal(t, states, again)
	})
}
