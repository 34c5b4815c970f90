package layout

import (
	"fmt"
	"iter"
	"slices"

	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/tensor"
)

// RowNumberBytes is what the number of one row takes in a request.
const RowNumberBytes = 8

// Index names some rows of a share. Their elements, one row after another, are the index's packed values. Only the first
// and the last row can lie partly outside the share, and that part is left out.
type Index struct {
	Share Share
	// Rows count from the key's first, and ascend.
	Rows []int64
}

// ParseIndex checks row numbers that have come in a request, and uses their memory, which must be aligned.
func ParseIndex(share Share, numbers []byte) (Index, error) {
	if len(numbers)%RowNumberBytes != 0 {
		return Index{}, wire.ErrMalformed
	}
	rows := tensor.Elements[int64](tensor.BufferOfBytes(tensor.I64, numbers))
	next, end := share.Rows()
	for _, row := range rows {
		if row < int64(next) || row >= int64(end) {
			return Index{}, fmt.Errorf("row %d is out of order or of range: %w", row, wire.ErrMalformed)
		}
		next = int(row) + 1
	}
	return Index{share, rows}, nil
}

// Numbers returns the rows as they go in a request.
func (x Index) Numbers() []byte { return tensor.BufferOf(x.Rows).Bytes() }

// Len returns the number of packed values.
func (x Index) Len() int { return x.Before(x.Share.Len()) }

// Before returns how many of the packed values lie before a place in the share.
func (x Index) Before(place int) int {
	if len(x.Rows) == 0 {
		return 0
	}
	i, inRow := slices.BinarySearch(x.Rows, int64((x.Share.From+place)/x.Share.Width))
	switch {
	case inRow:
		return x.start(i) + place - x.places(i).From
	case i == 0:
		return 0
	}
	return x.start(i-1) + x.places(i-1).Len()
}

// Place returns where in the share a packed value is. For one past the last, it returns the end of the share.
func (x Index) Place(packed int) int {
	if packed >= x.Len() {
		return x.Share.Len()
	}
	cutOff := x.Share.From + x.places(0).From - int(x.Rows[0])*x.Share.Width
	i := (packed + cutOff) / x.Share.Width
	return x.places(i).From + packed - x.start(i)
}

// Runs yields the places of each row, as far as they are within some places.
func (x Index) Runs(within Span) iter.Seq[Span] {
	return func(yield func(Span) bool) {
		if len(x.Rows) == 0 {
			return
		}
		i, _ := slices.BinarySearch(x.Rows, int64((x.Share.From+within.From)/x.Share.Width))
		for ; i < len(x.Rows); i++ {
			run := x.places(i)
			if run.From >= within.To || !yield(Span{max(run.From, within.From), min(run.To, within.To)}) {
				return
			}
		}
	}
}

// AllRuns yields the places of each row.
func (x Index) AllRuns() iter.Seq[Span] { return x.Runs(Span{0, x.Share.Len()}) }

// JoinedRuns is AllRuns in which consecutive rows make one run.
func (x Index) JoinedRuns() iter.Seq[Span] {
	return func(yield func(Span) bool) {
		for first, last := 0, 0; first < len(x.Rows); first = last + 1 {
			last = first
			for last+1 < len(x.Rows) && x.Rows[last+1] == x.Rows[last]+1 {
				last++
			}
			if !yield(Span{x.places(first).From, x.places(last).To}) {
				return
			}
		}
	}
}

func (x Index) places(i int) Span { return x.Share.Places(int(x.Rows[i])) }

// start returns where the i-th row begins among the packed values.
func (x Index) start(i int) int {
	if i == 0 {
		return 0
	}
	return x.places(0).Len() + (i-1)*x.Share.Width
}

// Spread copies the packed values of an index to their places in dst, which is all of the key.
func (x Index) Spread(dst, values tensor.Buffer) {
	dst, rest := x.Share.Of(dst), values.Bytes()
	for run := range x.AllRuns() {
		rest = rest[copy(run.Of(dst).Bytes(), rest):]
	}
}
