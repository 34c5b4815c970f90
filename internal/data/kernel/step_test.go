package kernel

import (
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/tensor"
)

var (
	wideTypes = []tensor.DType{tensor.F32, tensor.F64}
	lengths   = []int{0, 1, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 100, 4100}
)

func clone(b tensor.Buffer) tensor.Buffer {
	copied := tensor.NewBuffer(b.DType(), b.Len())
	copy(copied.Bytes(), b.Bytes())
	return copied
}

func TestDescentsMatchTheirTwins(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pick := func(values ...float64) float64 { return values[random.IntN(len(values))] }
	for _, dtype := range wideTypes {
		for formula := range formulaCount {
			for _, n := range slices.Repeat(lengths, 3) {
				d := &Descent{
					Formula: formula, Rate: pick(0, 0.01, 1), Rescale: pick(1, 0.3, -2), Clip: pick(0.5, math.Inf(1)), Decay: pick(0, 0.1),
					Beta1: pick(0.9, 1e-35), Beta2: 0.999, Epsilon: 1e-8, Keep: pick(1, 0.999),
				}
				// The buffers are longer than the step, to show a write past its end.
				var want, got [4]tensor.Buffer
				for i := range got {
					got[i] = randomFloats(random, dtype, n+8)
					want[i] = clone(got[i])
				}
				portable.descend(d, want[0].Slice(0, n), want[1].Slice(0, n), want[2].Slice(0, n), want[3].Slice(0, n))
				active.descend(d, got[0].Slice(0, n), got[1].Slice(0, n), got[2].Slice(0, n), got[3].Slice(0, n))
				for i := range got {
					require.Equal(t, values(want[i]), values(got[i]), "%v, %+v, buffer %d of %d elements", dtype, d, i, n)
				}
			}
		}
	}
}

// evenFloats returns numbers between -1 and 1 that are the same on every processor, as NormFloat64's need not be.
func evenFloats(random *rand.Rand, dtype tensor.DType, n int) tensor.Buffer {
	b := tensor.NewBuffer(dtype, n)
	for i := range n {
		Fill(b.Slice(i, i+1), float64(random.Int64()-math.MaxInt64/2)/(1<<62))
	}
	return b
}

func TestMeasuresMatchTheirTwinsAndSeeEveryElement(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for _, dtype := range wideTypes {
		for _, n := range lengths {
			b := evenFloats(random, dtype, n)
			require.Equal(t, portable.largest(b), Largest(b))
			require.Equal(t, portable.sumSquares(b), SumSquares(b))
			for i := range min(n, 100) {
				for _, value := range []float64{-7, math.Inf(-1), math.NaN()} {
					spoiled := clone(b)
					Fill(spoiled.Slice(i, i+1), value)
					require.Equal(t, fmt.Sprint(math.Abs(value)), fmt.Sprint(Largest(spoiled)), "%v, element %d of %d", dtype, i, n)
				}
			}
			Fill(b, -3)
			require.EqualValues(t, 9*n, SumSquares(b))
		}
	}
}

// The hash was taken on amd64. It shows on any other processor, where there is no twin to compare with, that the
// compiler has fused nothing.
func TestAStepHasTheSameBitsOnEveryProcessor(t *testing.T) {
	random, hash := rand.New(rand.NewPCG(7, 8)), sha256.New()
	for _, dtype := range wideTypes {
		for formula := range formulaCount {
			const n = 1003
			d := &Descent{Formula: formula, Rate: 0.3, Rescale: 0.7, Clip: 0.6, Decay: 0.1, Beta1: 0.9, Beta2: 0.99, Epsilon: 1e-3, Keep: 0.97}
			w, m, v := evenFloats(random, dtype, n), tensor.NewBuffer(dtype, n), tensor.NewBuffer(dtype, n)
			for range 3 {
				d.Apply(w, evenFloats(random, dtype, n), m, v)
				fmt.Fprintln(hash, values(w), values(m), values(v), SumSquares(w))
			}
		}
	}
	require.Equal(t, "52221e0926fedd0f", fmt.Sprintf("%x", hash.Sum(nil)[:8]))
}
