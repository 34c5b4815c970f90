package kernel

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/tensor"
)

var floatTypes = []tensor.DType{tensor.F16, tensor.BF16, tensor.F32, tensor.F64}

// values widens a float buffer with the portable routines, and makes all NaNs alike.
func values(b tensor.Buffer) []string {
	var out []string
	for i := range b.Len() {
		switch b.DType() {
		case tensor.F16:
			out = append(out, fmt.Sprint(tensor.Elements[tensor.Float16](b)[i].Float32()))
		case tensor.BF16:
			out = append(out, fmt.Sprint(tensor.Elements[tensor.BFloat16](b)[i].Float32()))
		case tensor.F32:
			out = append(out, fmt.Sprint(tensor.Elements[float32](b)[i]))
		default:
			out = append(out, fmt.Sprint(tensor.Elements[float64](b)[i]))
		}
	}
	return out
}

func randomFloats(random *rand.Rand, dtype tensor.DType, n int) tensor.Buffer {
	special := []float64{0, math.Copysign(0, -1), math.NaN(), math.Inf(1), math.Inf(-1), 1e-7, 1e-40, 65504}
	b := tensor.NewBuffer(dtype, n+1).Slice(1, n+1) // not aligned to a vector
	for i := range n {
		x := random.NormFloat64()
		if random.IntN(4) == 0 {
			x = special[random.IntN(len(special))]
		}
		Fill(b.Slice(i, i+1), x)
	}
	return b
}

func TestAssemblyMatchesItsTwin(t *testing.T) {
	if active == portable {
		t.Skip("this build or machine has no assembly routines")
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, dtype := range floatTypes {
		for op := range opCount {
			for _, n := range []int{0, 1, 3, 4, 7, 8, 9, 31, 32, 33, 47, 100, 4100} {
				var srcs [][]byte
				for range 2 + random.IntN(4) {
					srcs = append(srcs, randomFloats(random, dtype, n).Bytes())
				}
				want, got := tensor.NewBuffer(dtype, n+8), tensor.NewBuffer(dtype, n+8)
				portable.reduce(dtype, op, [][]byte{want.Bytes()}, srcs)
				active.reduce(dtype, op, [][]byte{got.Bytes()}, srcs)
				require.Equal(t, values(want), values(got), "%v, op %d, %d elements", dtype, op, n)
			}
		}
	}
}

func TestConversionsMatchTheirTwins(t *testing.T) {
	halves := make([]uint16, 1<<16)
	var floats []float32
	for i := range halves {
		halves[i] = uint16(i)
		for _, low := range []uint32{0, 1, 0x0fff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001} {
			floats = append(floats, math.Float32frombits(uint32(i)<<16|low))
		}
	}
	for _, dtype := range floatTypes[:2] {
		want, got := make([]float32, len(halves)), make([]float32, len(halves))
		portable.half(dtype).widen(want, halves)
		active.half(dtype).widen(got, halves)
		require.True(t, bytes.Equal(tensor.BufferOf(want).Bytes(), tensor.BufferOf(got).Bytes()), "widen %v", dtype)

		wantHalves, gotHalves := make([]uint16, len(floats)), make([]uint16, len(floats))
		portable.half(dtype).narrow(wantHalves, floats)
		active.half(dtype).narrow(gotHalves, floats)
		require.True(t, slices.Equal(wantHalves, gotHalves), "narrow %v", dtype)
	}
}

// reduced reduces one value per source, in place in each source in turn, and checks that the results agree.
func reduced[T tensor.Element](t *testing.T, op Op, in ...T) T {
	t.Helper()
	var results []T
	for target := range in {
		var srcs [][]byte
		for _, x := range in {
			srcs = append(srcs, tensor.BufferOf(slices.Repeat([]T{x}, 9001)).Bytes())
		}
		second := make([]T, 9001)
		Reduce(tensor.DTypeOf[T](), op, [][]byte{srcs[target], tensor.BufferOf(second).Bytes()}, srcs)
		require.Equal(t, srcs[target], tensor.BufferOf(second).Bytes())
		results = append(results, second...)
	}
	require.Len(t, slices.Compact(results), 1)
	return results[0]
}

func TestReduce(t *testing.T) {
	require.EqualValues(t, 1, reduced[float32](t, Sum, 1e8, 1, -1e8, 1), "in order")
	require.Equal(t, float32(5)/3, reduced[float32](t, Average, 1, 2, 2), "a division, not a product with 1/3")
	require.EqualValues(t, -24, reduced[float64](t, Product, 2, -3, 4))
	require.EqualValues(t, -3, reduced[int32](t, Min, 2, -3, 4))
	require.EqualValues(t, 200, reduced[uint8](t, Max, 2, 200, 4))
	require.EqualValues(t, -56, reduced[int8](t, Sum, 100, 100))

	require.EqualValues(t, 254, reduced[uint8](t, Average, 255, 255, 254))
	require.EqualValues(t, -1, reduced[int8](t, Average, -1, -2))
	require.EqualValues(t, int64(math.MaxInt64-1), reduced[int64](t, Average, math.MaxInt64, math.MaxInt64, math.MaxInt64-1))
	require.EqualValues(t, int64(math.MinInt64), reduced[int64](t, Average, math.MinInt64, math.MinInt64))

	big, one := tensor.ToFloat16(60000), tensor.ToBFloat16(1)
	require.Equal(t, big, reduced(t, Average, big, big, big, big))
	require.EqualValues(t, 258, reduced(t, Sum, tensor.ToBFloat16(256), one, one).Float32(), "rounded once")
}

func BenchmarkSum(b *testing.B) {
	for _, s := range []*set{portable, active} {
		for _, dtype := range floatTypes {
			b.Run(s.name+"/"+dtype.String(), func(b *testing.B) {
				x, y := tensor.NewBuffer(dtype, 2048).Bytes(), tensor.NewBuffer(dtype, 2048).Bytes()
				dsts, srcs := [][]byte{x}, [][]byte{x, y}
				b.SetBytes(int64(len(x)))
				for b.Loop() {
					s.reduce(dtype, Sum, dsts, srcs)
				}
			})
		}
	}
}

func TestIdentityChangesNothing(t *testing.T) {
	for dtype := tensor.F16; dtype <= tensor.I64; dtype++ {
		for _, op := range []Op{Sum, Min, Max, Product} {
			x, identity := tensor.NewBuffer(dtype, 3), tensor.NewBuffer(dtype, 3)
			for i, value := range []float64{math.Copysign(0, -1), 127, -1} {
				Fill(x.Slice(i, i+1), value)
			}
			Identity(identity, op)
			Reduce(dtype, op, [][]byte{identity.Bytes()}, [][]byte{identity.Bytes(), x.Bytes()})
			require.Equal(t, x, identity, "%v, op %d", dtype, op)
		}
	}
}

func TestConvert(t *testing.T) {
	for _, from := range floatTypes {
		for _, to := range floatTypes {
			src, got, want := tensor.NewBuffer(from, 5000), tensor.NewBuffer(to, 5000), tensor.NewBuffer(to, 5000)
			Fill(src, -1.5)
			Fill(want, -4.5)
			Convert(got, src, 3)
			require.Equal(t, want, got, "%v to %v", from, to)
		}
	}
}

// The hash was taken on amd64 with the vector kernels. Each rank may take a small sum for itself, so ranks on different
// processors stay alike only if all get these bits. A NaN's sign and payload are left out, since they do differ.
func TestReductionsAndConversionsHaveTheSameBitsOnEveryProcessor(t *testing.T) {
	const n = 203
	special := []float64{0, math.Copysign(0, -1), math.NaN(), math.Inf(1), math.Inf(-1), 1e-7, -1e-40, 1e-310, 65504}
	random, hash := rand.New(rand.NewPCG(9, 10)), sha256.New()
	operand := func(dtype tensor.DType) tensor.Buffer {
		b := evenFloats(random, dtype, n)
		for i := range n / 4 {
			Fill(b.Slice(i, i+1), special[random.IntN(len(special))])
		}
		return b
	}
	for _, dtype := range floatTypes {
		srcs := [][]byte{operand(dtype).Bytes()}
		for range 4 {
			srcs = append(srcs, operand(dtype).Bytes())
			for op := range opCount {
				result := tensor.NewBuffer(dtype, n)
				Reduce(dtype, op, [][]byte{result.Bytes()}, srcs)
				fmt.Fprintln(hash, values(result))
			}
		}
		for _, to := range floatTypes {
			for _, factor := range []float64{1, 1.0 / 3, 1e5} {
				result := tensor.NewBuffer(to, n)
				Convert(result, operand(dtype), factor)
				fmt.Fprintln(hash, values(result))
			}
		}
	}
	require.Equal(t, "5ef69eaca2cf8d0b", fmt.Sprintf("%x", hash.Sum(nil)[:8]))
}
