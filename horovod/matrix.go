package horovod

import (
	"context"
	"slices"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// matrix is a buffer seen as rows. Of a table on a device, only the rows that are named pass through the host.
type matrix struct {
	tensor.Buffer
	rowLen int
}

// blank returns rows of zeros on the host.
func (m matrix) blank(rows int) matrix {
	return matrix{tensor.NewBuffer(m.DType(), rows*m.rowLen), m.rowLen}
}

func (m matrix) rows(from, n int) tensor.Buffer { return m.Slice(from*m.rowLen, (from+n)*m.rowLen) }

// wideOnHost returns m in the dtype in which it is summed, and in host memory. That may be m itself.
func (m matrix) wideOnHost(ctx context.Context) (matrix, error) {
	if !m.OnDevice() && !kernel.IsHalf(m.DType()) {
		return m, nil
	}
	wide := matrix{tensor.NewBuffer(kernel.Wide(m.DType()), m.Len()), m.rowLen}
	return wide, staging.Convert(ctx, wide.Buffer, m.Buffer, 1)
}

// eachRun calls do for each run of numbers that count up, so that neighbouring rows take one copy. A negative number is a run
// by itself.
func eachRun(numbers []int, do func(at, first, n int)) {
	for at := 0; at < len(numbers); {
		n := 1
		for numbers[at] >= 0 && at+n < len(numbers) && numbers[at+n] == numbers[at]+n {
			n++
		}
		do(at, numbers[at], n)
		at += n
	}
}

// pick overwrites each row of m with the row of src that picks names, or with zeros.
func (m matrix) pick(ctx context.Context, src matrix, picks []int) error {
	if m.rowLen == 0 {
		return nil
	}
	pieceLen := max(staging.PieceLength(m.DType())/m.rowLen, 1) * m.rowLen
	return staging.Pieces(ctx, m.Len(), pieceLen, []staging.Operand{staging.Out(m.Buffer)}, func(from, to int, host []tensor.Buffer) error {
		var copies staging.Batch
		piece := matrix{host[0], m.rowLen}
		eachRun(picks[from/m.rowLen:to/m.rowLen], func(at, first, n int) {
			if first < 0 {
				clear(piece.rows(at, n).Bytes())
			} else {
				copies.Copy(piece.rows(at, n), src.rows(first, n))
			}
		})
		return copies.Flush(ctx)
	})
}

// add adds each row of src to the row of m that places names, if any. Both are on the host, and of one dtype.
func (m matrix) add(src matrix, places []int) {
	operands := make([][]byte, 2)
	for i, j := range places {
		if j >= 0 {
			operands[0], operands[1] = m.rows(j, 1).Bytes(), src.rows(i, 1).Bytes()
			kernel.Reduce(m.DType(), kernel.Sum, operands[:1], operands)
		}
	}
}

// spread overwrites m with the sums of the rows of src, each in the row that places names. src is on the host, in the dtype in
// which m is summed.
func (m matrix) spread(ctx context.Context, src matrix, places []int) error {
	if err := staging.Clear(ctx, m.Buffer); err != nil {
		return err
	}
	if !m.OnDevice() && m.DType() == src.DType() {
		m.add(src, places)
		return nil
	}

	// The sums cannot be taken in place, so they are taken in a matrix of just the rows that have any.
	named := slices.Compact(slices.Sorted(slices.Values(places)))
	amongNamed := make([]int, len(places))
	for i, row := range places {
		amongNamed[i], _ = slices.BinarySearch(named, row)
	}
	sums := src.blank(len(named))
	sums.add(src, amongNamed)
	var copies staging.Batch
	eachRun(named, func(at, first, n int) { copies.Convert(m.rows(first, n), sums.rows(at, n), 1) })
	return copies.Flush(ctx)
}
