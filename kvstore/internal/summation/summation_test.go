package summation

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/scratch"
	"github.com/varflow/varflow/tensor"
)

// finish advances a sum to its end as a server does, and returns how many bytes it has fetched.
func finish(s *Summation, bodies [][]byte) (fetched int, err error) {
	for {
		fetches, err := s.Advance()
		if len(fetches) == 0 {
			return fetched, err
		}
		for _, f := range fetches {
			fetched += copy(f.Into, bodies[f.Push][f.From:f.From+len(f.Into)])
		}
	}
}

// check compares a Summation of the round with the naive sum, and returns how many slices it had. It leaves NaNs in the
// memory that goes back to the pool.
func (r *round) check(t require.TestingT, mayPack bool, pool *scratch.Pool) (sliceCount int) {
	toFetch, wantPacked := 0, mayPack
	for _, p := range r.pushes {
		toFetch += p.Size - len(p.Body)
		wantPacked = wantPacked && p.Sparse
	}
	var s Summation
	require.NoError(t, s.Start(r.dtype, r.share, slices.Clone(r.pushes), mayPack, pool))
	defer s.Release()
	require.Equal(t, toFetch > 0, s.NeedsFetches())
	room := s.Room()
	fetched, err := finish(&s, r.bodies)
	require.NoError(t, err)
	require.Equal(t, toFetch, fetched, "each byte that is not at hand is fetched once")

	want := r.sum
	index, packed := s.Packed()
	require.Equal(t, wantPacked, packed)
	if packed {
		var rows []int64
		rows, want = r.packedSum()
		require.Equal(t, layout.Index{Share: r.share, Rows: rows}, index)
	}
	require.Equal(t, r.dtype, s.Sum().DType())
	require.True(t, bytes.Equal(r.encode(want).Bytes(), s.Sum().Bytes()), "the sum differs")

	borrowed := len(s.memory)
	for i := range s.pushes {
		borrowed += len(s.pushes[i].buffer)
	}
	require.LessOrEqual(t, borrowed, room)
	copy(s.memory, bytes.Repeat([]byte{0xff}, len(s.memory)))
	return (len(want) + s.sliceLen() - 1) / s.sliceLen()
}

func drawRound(t *rapid.T) *round {
	dtype := rapid.SampledFrom([]tensor.DType{tensor.F32, tensor.F16, tensor.BF16, tensor.F64, tensor.I32}).Draw(t, "dtype")
	share := layout.Share{Width: rapid.SampledFrom([]int{7, 1, 64}).Draw(t, "width")}
	share.From = rapid.IntRange(0, 3*share.Width).Draw(t, "from")
	share.To = share.From + rapid.IntRange(0, 300).Draw(t, "elements")
	r := newRound(dtype, share, rapid.Uint64().Draw(t, "seed"))

	mixed := []string{"rows", "dense"}
	if dtype == tensor.F32 {
		mixed = append(mixed, "compressed")
	}
	kinds := rapid.SampledFrom([][]string{mixed, {"rows"}, {"dense"}}).Draw(t, "kinds")
	for range rapid.SampledFrom([]int{3, 5, 2, 1}).Draw(t, "pushes") {
		switch atHand := rapid.Bool().Draw(t, "atHand"); rapid.SampledFrom(kinds).Draw(t, "kind") {
		case "dense":
			r.pushDense(atHand)
		case "compressed":
			r.pushCompressed(rapid.IntRange(1, 2).Draw(t, "bits"), atHand)
		default:
			r.pushRows(rapid.SampledFrom([]float64{0.5, 0.1, 1, 0}).Draw(t, "chance"), atHand)
		}
	}
	return r
}

func TestASumIsThatOfThePushesInTheirOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := drawRound(t)
		r.check(t, false, new(scratch.Pool))
		r.check(t, true, new(scratch.Pool))
	})
}

// The share cuts its first and last rows. With the wider rows, one row lies in several slices.
func TestASumOfSeveralSlicesInUsedMemory(t *testing.T) {
	for _, dtype := range []tensor.DType{tensor.F16, tensor.F32, tensor.F64} {
		for _, width := range []int{7, 1500} {
			t.Run(fmt.Sprint(dtype, "/", width), func(t *testing.T) {
				share := layout.Share{Span: layout.Span{From: width + 3, To: width + 14_000/dtype.Size()}, Width: width}
				sparse, mixed := newRound(dtype, share, 1), newRound(dtype, share, 2)
				for _, atHand := range []bool{false, true, false} {
					sparse.pushRows(0.4, atHand)
					mixed.pushRows(0.4, atHand)
					mixed.pushDense(atHand)
				}
				if dtype == tensor.F32 {
					mixed.pushCompressed(1, false)
					mixed.pushCompressed(2, true)
				}
				sparse.shortenSlices()
				mixed.shortenSlices()

				var pool scratch.Pool
				require.Greater(t, mixed.check(t, true, &pool), 2)
				require.Greater(t, sparse.check(t, false, &pool), 2)
				require.Greater(t, sparse.check(t, true, &pool), 1)
			})
		}
	}
}

// Dense pushes alone take a way of their own, on which the first that is fetched goes straight into the sum.
func TestADenseSumOfSeveralSlices(t *testing.T) {
	r := newRound(tensor.F64, layout.Share{Span: layout.Span{From: 5, To: sliceBytes/8 + 100}, Width: 1000}, 1)
	for _, atHand := range []bool{true, false, false} {
		r.pushDense(atHand)
	}
	require.Equal(t, 2, r.check(t, true, new(scratch.Pool)))
}

func TestALargeSumAllocatesAboutItsRoom(t *testing.T) {
	const size, workers = 3 << 20, 16
	share := layout.Share{Span: layout.Span{To: size / 4}, Width: 1024}
	pushes := slices.Repeat([]Push{{Size: size}}, workers)
	bodies := slices.Repeat([][]byte{make([]byte, size)}, workers)
	var pool scratch.Pool
	sum := func() (room int, allocated uint64) {
		var s Summation
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		require.NoError(t, s.Start(tensor.F32, share, slices.Clone(pushes), false, &pool))
		defer s.Release()
		_, err := finish(&s, bodies)
		require.NoError(t, err)
		runtime.ReadMemStats(&after)
		return s.Room(), after.TotalAlloc - before.TotalAlloc
	}

	room, allocated := sum()
	require.LessOrEqual(t, room, size+fetchBytes)
	require.InEpsilon(t, room, allocated, 0.1)
	_, allocated = sum()
	require.Less(t, allocated, uint64(512<<10), "the second sum reuses the memory of the first")
}

func TestSwapLetsTheCallerKeepTheSum(t *testing.T) {
	r := newRound(tensor.F32, layout.Share{Span: layout.Span{To: 2000}, Width: 1}, 1)
	r.pushDense(true)
	var s Summation
	var pool scratch.Pool
	require.NoError(t, s.Start(r.dtype, r.share, r.pushes, false, &pool))
	_, err := finish(&s, r.bodies)
	require.NoError(t, err)

	other := tensor.NewBuffer(r.dtype, r.share.Len())
	s.Swap(other)
	s.Release()
	require.Same(t, &other.Bytes()[0], &pool.Borrow(len(other.Bytes()))[0])
}
