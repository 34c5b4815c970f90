package tensor_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestCheckFiniteFindsTheFirstValueAtAnyPlace(t *testing.T) {
	const n = 41 // more than a block of any dtype, and not a whole number of them
	checkEveryPlace(t, n, math.MaxFloat64, func(x float64) float64 { return x })
	checkEveryPlace(t, n, math.MaxFloat32, func(x float64) float32 { return float32(x) })
	checkEveryPlace(t, n, 65504, func(x float64) tensor.Float16 { return tensor.ToFloat16(float32(x)) })
	checkEveryPlace(t, n, 0x1.fep127, func(x float64) tensor.BFloat16 { return tensor.ToBFloat16(float32(x)) })
}

func checkEveryPlace[T tensor.Element](t *testing.T, n int, largest float64, convert func(float64) T) {
	finite := slices.Repeat([]T{convert(largest), convert(-largest)}, n)[:n]
	require.NoError(t, tensor.Wrap(finite).CheckFinite(t.Context()))
	for _, value := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
		for at := range n {
			data := slices.Clone(finite)
			data[n-1], data[at] = convert(math.NaN()), convert(value)
			x := tensor.Wrap(data)
			require.EqualError(t, x.CheckFinite(t.Context()), fmt.Sprintf("%v at [%d] of %v is not finite", value, at, x))
			require.NoError(t, x.Slice(0, at).CheckFinite(t.Context()))
		}
	}
}

func TestCheckFiniteGivesAnIndexForEachDimension(t *testing.T) {
	x := tensor.New[float32](2, 3, 4)
	tensor.Data[float32](x)[1*12+2*4+3] = float32(math.NaN())
	assert.EqualError(t, x.CheckFinite(t.Context()), "NaN at [1 2 3] of float32[2 3 4] is not finite")
	assert.EqualError(t, x.Slice(1, 2).CheckFinite(t.Context()), "NaN at [0 2 3] of float32[1 3 4] is not finite")
	assert.ErrorIs(t, tensor.Wrap([]float64{math.Inf(1)}).Reshape().CheckFinite(t.Context()), vars.ErrNotFinite)
}

func TestCheckFiniteKnowsTheStoredDTypes(t *testing.T) {
	for dtype, want := range map[tensor.DType][]byte{
		tensor.F8E4M3: {0x7f, 0xff}, tensor.F8E5M2: {0x7c, 0x7d, 0x7e, 0x7f, 0xfc, 0xfd, 0xfe, 0xff},
		tensor.F8E4M3FNUZ: {0x80}, tensor.F8E5M2FNUZ: {0x80}, tensor.F8E8M0: {0xff}, tensor.F4E2M1x2: nil, tensor.U8: nil,
	} {
		var found []byte
		for pattern := range 256 {
			x := tensor.Zeros(dtype, 64)
			x.Buffer().Bytes()[5] = byte(pattern)
			if err := x.CheckFinite(t.Context()); err != nil {
				assert.ErrorContains(t, err, " at [5] ")
				found = append(found, byte(pattern))
			}
		}
		assert.Equal(t, want, found, dtype)
	}
	z := tensor.On(new(vars.Var), tensor.BufferOfStored(tensor.C64, []complex64{1, complex(0, float32(math.Inf(-1)))}))
	assert.EqualError(t, z.CheckFinite(t.Context()), "-Inf at [1] of complex64[2] is not finite")
}
