package horovod

import (
	"context"
	"math"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/fanout"
	"github.com/varflow/varflow/tensor"
)

// These measures take float32 or float64, and give the same bits on every processor, on any number of workers and
// wherever the data lives.

func isFinite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

// measureRanges measures each range of b, on as many workers as b is worth, and then the results together. Only a device
// can fail it. A host buffer does not go through staging.Pieces, which would allocate, and make the workers meet after
// each piece.
func measureRanges(ctx context.Context, b tensor.Buffer, measure func(tensor.Buffer) float64) (float64, error) {
	if b.Len() <= fanout.RangeLength && !b.OnDevice() {
		return measure(b), nil
	}
	results := make([]float64, fanout.RangeCount(b.Len()))
	var err error
	if b.OnDevice() {
		err = measureStaged(ctx, results, b, measure)
	} else {
		measureEach(ctx, results, b, measure)
	}
	if len(results) == 1 {
		return results[0], err
	}
	return measure(tensor.BufferOf(results)), err
}

// measureEach puts the measure of each range of a host buffer in results.
func measureEach(ctx context.Context, results []float64, b tensor.Buffer, measure func(tensor.Buffer) float64) {
	fanout.Ranges(ctx, "part of check", b.Len(), func(i, from, to int) { results[i] = measure(b.Slice(from, to)) })
}

// measureStaged is measureEach for a device buffer. A piece is whole ranges, since the bits depend on where those end.
func measureStaged(ctx context.Context, results []float64, b tensor.Buffer, measure func(tensor.Buffer) float64) error {
	length := fanout.RangeCount(staging.PieceLength(b.DType())) * fanout.RangeLength
	return staging.Pieces(ctx, b.Len(), length, []staging.Operand{staging.In(b)}, func(from, _ int, host []tensor.Buffer) error {
		measureEach(ctx, results[from/fanout.RangeLength:], host[0], measure)
		return nil
	})
}

// largestOf returns the greatest absolute value in b, or NaN if b has one.
func largestOf(ctx context.Context, b tensor.Buffer) (float64, error) {
	return measureRanges(ctx, b, kernel.Largest)
}

// normOf returns the Euclidean norm of b. It is not finite if an element is not.
func normOf(ctx context.Context, b tensor.Buffer) (float64, error) {
	return measureRanges(ctx, b, normOfRange)
}

func normOfRange(b tensor.Buffer) float64 {
	squares := kernel.SumSquares(b)
	if b.DType() == tensor.F64 && (math.IsInf(squares, 0) || squares < 0x1p-900) {
		return euclidean(tensor.Elements[float64](b)) // perhaps only the squares are out of range
	}
	return math.Sqrt(squares)
}

// euclidean returns the norm of x. It scales x by a power of two, which is exact, so that no square overflows.
func euclidean(x []float64) float64 {
	top := kernel.Largest(tensor.BufferOf(x))
	if top == 0 || !isFinite(top) {
		return top
	}
	_, exponent := math.Frexp(top)
	squares := 0.0
	for _, value := range x {
		scaled := math.Ldexp(value, -exponent)
		squares += float64(scaled * scaled)
	}
	return math.Ldexp(math.Sqrt(squares), exponent)
}

// staysFinite tells whether a value of one dtype is finite once it is scaled and rounded to another, as for travelling.
func staysFinite(value float64, from tensor.DType, factor float64, to tensor.DType) bool {
	before, after := tensor.NewBuffer(from, 1), tensor.NewBuffer(to, 1)
	kernel.Fill(before, value)
	kernel.Convert(after, before, factor)
	kernel.Convert(before, after, 1)
	return isFinite(kernel.Largest(before))
}
