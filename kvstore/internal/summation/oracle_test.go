package summation

import (
	"math/rand/v2"
	"slices"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/kvstore/internal/compress"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/tensor"
)

// round is some random pushes, and their sum as it is when taken one element at a time.
type round struct {
	dtype  tensor.DType
	share  layout.Share
	random *rand.Rand

	pushes []Push
	bodies [][]byte
	sum    []float64 // by place in the share
	pushed []bool    // by row of the key: whether some sparse push has it
}

func newRound(dtype tensor.DType, share layout.Share, seed uint64) *round {
	return &round{
		dtype: dtype, share: share, random: rand.New(rand.NewPCG(seed, 0)),
		sum: make([]float64, share.Len()), pushed: make([]bool, share.To/share.Width+1),
	}
}

// encode rounds values to the round's dtype.
func (r *round) encode(values []float64) tensor.Buffer {
	b := tensor.NewBuffer(r.dtype, len(values))
	if r.dtype.IsFloat() {
		kernel.Convert(b, tensor.BufferOf(values), 1)
		return b
	}
	integers := tensor.Elements[int32](b)
	for i, x := range values {
		integers[i] = int32(x)
	}
	return b
}

// values returns random numbers that the dtype holds exactly, and their bytes. A sum of such floats is rounded, and so
// depends on their order.
func (r *round) values(n int) ([]float64, []byte) {
	values := make([]float64, n)
	for i := range values {
		values[i] = r.random.NormFloat64() * 100
		if !r.dtype.IsFloat() {
			values[i] = float64(int32(values[i]))
		}
	}
	b := r.encode(values)
	if r.dtype.IsFloat() {
		kernel.Convert(tensor.BufferOf(values), b, 1)
	}
	return values, b.Bytes()
}

// add works in float32 for all but float64. That is exact for the integers, which are small.
func (r *round) add(place int, x float64) {
	if r.dtype == tensor.F64 {
		r.sum[place] += x
	} else {
		r.sum[place] = float64(float32(r.sum[place]) + float32(x))
	}
}

func (r *round) push(encoding Encoding, atHand bool, parts ...[]byte) {
	joined := slices.Concat(parts...)
	body := tensor.NewBuffer(tensor.U8, len(joined)).Bytes()
	copy(body, joined)
	p := Push{Encoding: encoding, Size: len(body)}
	if atHand {
		p.Body = body
	}
	r.pushes, r.bodies = append(r.pushes, p), append(r.bodies, body)
}

func (r *round) pushDense(atHand bool) {
	values, body := r.values(r.share.Len())
	for place, x := range values {
		r.add(place, x)
	}
	r.push(Encoding{}, atHand, body)
}

// pushCompressed pushes only values that the codes can stand for, so compression loses nothing.
func (r *round) pushCompressed(bits int, atHand bool) {
	scheme, levels := compress.Scheme{Bits: 1}, []float32{-1, 1}
	if bits == 2 {
		scheme, levels = compress.Scheme{Bits: 2, Threshold: 0.3}, []float32{-0.3, 0, 0.3}
	}
	values := make([]float32, r.share.Len())
	for place := range values {
		values[place] = levels[r.random.IntN(len(levels))]
		r.add(place, float64(values[place]))
	}
	r.push(Encoding{Compression: scheme}, atHand, scheme.Encode(make([]float32, len(values)), values))
}

// pushRows pushes each row with some chance.
func (r *round) pushRows(chance float64, atHand bool) {
	var rows []int64
	var places []int
	first, end := r.share.Rows()
	for row := first; row < end; row++ {
		if r.random.Float64() < chance {
			rows, r.pushed[row] = append(rows, int64(row)), true
			for element := max(row*r.share.Width, r.share.From); element < min((row+1)*r.share.Width, r.share.To); element++ {
				places = append(places, element-r.share.From)
			}
		}
	}
	values, body := r.values(len(places))
	for i, place := range places {
		r.add(place, values[i])
	}
	r.push(Encoding{Sparse: true, Rows: len(rows)}, atHand, tensor.BufferOf(rows).Bytes(), body)
}

// shortenSlices adds so many pushes of no rows that a slice has only 4 KiB, and a small sum has several.
func (r *round) shortenSlices() {
	n := fetchBytes/(4<<10) - len(r.pushes)
	r.pushes = append(r.pushes, slices.Repeat([]Push{{Encoding: Encoding{Sparse: true}}}, n)...)
}

// packedSum returns the rows that were pushed, and the part of the sum that is in them.
func (r *round) packedSum() (rows []int64, sum []float64) {
	for place, x := range r.sum {
		if row := (r.share.From + place) / r.share.Width; r.pushed[row] {
			rows, sum = append(rows, int64(row)), append(sum, x)
		}
	}
	return slices.Compact(rows), sum
}
