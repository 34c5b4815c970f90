package conformance

import (
	"math"
	"math/rand/v2"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
)

// dataset is the input of a reduction on every rank. It repeats, so the oracle's work does not grow with a call's length.
// The period is prime, so that a part in the wrong place shows.
type dataset struct {
	name  string
	dtype tensor.DType
	// periods has one period for each rank.
	periods []tensor.Buffer
	results map[backend.ReduceOp]tensor.Buffer
}

// column is the elements at one place of a dataset, by rank.
type column []tensor.Buffer

// newDataset has set choose the elements at each place.
func (c *check) newDataset(name string, dtype tensor.DType, period int, set func(place int, col column, random *rand.Rand)) *dataset {
	d := &dataset{name: name, dtype: dtype, results: map[backend.ReduceOp]tensor.Buffer{}}
	for range c.size {
		d.periods = append(d.periods, tensor.NewBuffer(dtype, period))
	}
	random, col := c.random(int(dtype), period), make(column, c.size)
	for place := range period {
		for rank := range col {
			col[rank] = d.periods[rank].Slice(place, place+1)
		}
		set(place, col, random)
	}
	return d
}

func (d *dataset) period() int { return d.periods[0].Len() }

// input returns n elements of a rank, from some place on.
func (d *dataset) input(rank, from, n int) span { return elements(d.periods[rank], from, n) }

// result returns n elements of the reduction in rank order, from some place on. Its NaNs are all alike.
func (d *dataset) result(op backend.ReduceOp, from, n int) span {
	result, known := d.results[op]
	if !known {
		var srcs [][]byte
		for _, period := range d.periods {
			srcs = append(srcs, period.Bytes())
		}
		result = tensor.NewBuffer(d.dtype, d.period())
		kernel.Reduce(d.dtype, kernel.Op(op), [][]byte{result.Bytes()}, srcs)
		unifyNaNs(result)
		d.results[op] = result
	}
	return elements(result, from, n)
}

func elements(period tensor.Buffer, from, n int) span {
	size := period.DType().Size()
	return span{period.Bytes(), from % period.Len() * size, n * size}
}

const shortPeriod = 251

// ordinaryValues give the same sum and product in any order, and are far from every limit of a float.
func (c *check) ordinaryValues(dtype tensor.DType) *dataset {
	if c.ordinary[dtype] == nil {
		c.ordinary[dtype] = c.newDataset("small numbers", dtype, shortPeriod, func(_ int, col column, random *rand.Rand) {
			for _, element := range col {
				if dtype.IsFloat() {
					kernel.Fill(element, []float64{1, -1, 1, -1, 1, 2, -2, 0.5}[random.IntN(8)])
				} else {
					setBits(element, uint64(random.IntN(200)-80))
				}
			}
		})
	}
	return c.ordinary[dtype]
}

// inexactValues give another sum in another order. In some columns two large values cancel, since only that shows the
// order of a sum that is rounded to a half float.
func (c *check) inexactValues(dtype tensor.DType) *dataset {
	return c.newDataset("numbers of very different sizes", dtype, shortPeriod, func(place int, col column, random *rand.Rand) {
		for _, element := range col {
			kernel.Fill(element, math.Ldexp(random.NormFloat64(), random.IntN(20)-12))
		}
		if place%3 == 0 && len(col) > 2 {
			ranks := random.Perm(len(col))
			kernel.Fill(col[ranks[0]], 1<<15)
			kernel.Fill(col[ranks[1]], -1<<15)
		}
	})
}

// edgePeriod has room for every pair of edges, twice, and as many random pairs.
const edgePeriod = 2003

// edgeValues has the numbers at which arithmetic goes wrong, and random bits. The result of op on them is the same in any
// order: floats that are added or multiplied come in pairs, among values that change nothing.
func (c *check) edgeValues(dtype tensor.DType, op backend.ReduceOp) *dataset {
	edges := edgeBits(dtype)
	anyOrder := !dtype.IsFloat() || op == backend.Min || op == backend.Max
	return c.newDataset("numbers at the dtype's limits", dtype, edgePeriod, func(place int, col column, random *rand.Rand) {
		pair := [2]uint64{edges[place/2%len(edges)], edges[place/2/len(edges)%len(edges)]}
		if place%2 == 1 {
			pair[0] = random.Uint64()
			// Half of these are close, so that their sum has to be rounded and their difference cancels.
			pair[1] = []uint64{random.Uint64(), pair[0] ^ random.Uint64()>>(64-6*dtype.Size())}[random.IntN(2)]
		}
		for i, rank := range random.Perm(len(col)) {
			switch {
			case i < len(pair):
				setBits(col[rank], pair[i])
			case anyOrder:
				setBits(col[rank], pair[random.IntN(2)])
			case op == backend.Product:
				kernel.Fill(col[rank], 1)
			default:
				setBits(col[rank], formatOf(dtype).sign())
			}
		}
	})
}

// halfValues have a result that float32 holds exactly in any order, and that a half float does not hold on the way.
func (c *check) halfValues(dtype tensor.DType, op backend.ReduceOp) *dataset {
	format := formatOf(dtype)
	return c.newDataset("numbers that a half float cannot accumulate", dtype, edgePeriod, func(_ int, col column, random *rand.Rand) {
		largest := random.IntN(30) - 14
		for i, rank := range random.Perm(len(col)) {
			sign := float64(1 - 2*random.IntN(2))
			switch {
			case op != backend.Product:
				// A term has at most 11 bits and is shifted by at most 4, which leaves 9 of float32's 24 for carries.
				kernel.Fill(col[rank], sign*randomFloat(random, format.fractionBits, largest-random.IntN(5)))
			case i < 3:
				// Three factors of 8 bits fill float32's 24.
				kernel.Fill(col[rank], sign*randomFloat(random, 7, random.IntN(25)-12))
			default:
				kernel.Fill(col[rank], sign)
			}
		}
	})
}

// randomFloat returns a number from 2^exponent up to twice that, with so many bits after the point.
func randomFloat(random *rand.Rand, fractionBits, exponent int) float64 {
	return math.Ldexp(float64(1<<fractionBits+random.IntN(1<<fractionBits)), exponent-fractionBits)
}
