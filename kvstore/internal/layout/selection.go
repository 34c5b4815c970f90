package layout

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
)

// Selection is the rows that a caller has named, sorted. A row that was named several times keeps their order.
type Selection []selected

type selected struct {
	row      int
	position int // among the caller's indices
}

// Select takes int32 or int64 indices into a key with so many rows.
func Select(indices tensor.Buffer, rows int) (Selection, error) {
	if indices.DType() == tensor.I32 {
		return selectFrom(tensor.Elements[int32](indices), rows)
	}
	return selectFrom(tensor.Elements[int64](indices), rows)
}

func selectFrom[T int32 | int64](indices []T, rows int) (Selection, error) {
	s := make(Selection, len(indices))
	for i, row := range indices {
		if row < 0 || int64(row) >= int64(rows) {
			return nil, fmt.Errorf("has %d rows, and none numbered %d", rows, row)
		}
		s[i] = selected{int(row), i}
	}
	slices.SortFunc(s, func(a, b selected) int {
		if a.row != b.row {
			return cmp.Compare(a.row, b.row)
		}
		return cmp.Compare(a.position, b.position)
	})
	return s, nil
}

func (s Selection) in(share Share) Selection {
	find := func(row int) int {
		i, _ := slices.BinarySearchFunc(s, row, func(a selected, row int) int { return cmp.Compare(a.row, row) })
		return i
	}
	first, end := share.Rows()
	return s[find(first):find(end)]
}

// Index returns the rows that are in a share, each once.
func (s Selection) Index(share Share) Index {
	s = s.in(share)
	rows := make([]int64, len(s))
	for i := range s {
		rows[i] = int64(s[i].row)
	}
	return Index{share, slices.Compact(rows)}
}

// spans yields, for each naming of a row in a share, where that is among the packed values, and where in a tensor that
// has one row for each of the caller's indices.
func (s Selection) spans(share Share) iter.Seq2[Span, Span] {
	return func(yield func(packed, callers Span) bool) {
		var packed Span
		last := -1
		for _, named := range s.in(share) {
			places := share.Places(named.row)
			if named.row != last {
				packed, last = Span{packed.To, packed.To + places.Len()}, named.row
			}
			from := (named.position-named.row)*share.Width + share.From + places.From
			if !yield(packed, Span{from, from + places.Len()}) {
				return
			}
		}
	}
}

// Pack returns the body of a push to a share: the numbers of its rows, and then their packed values. src has one row for
// each of the caller's indices, and those of the same number are added in their order.
func (s Selection) Pack(share Share, src tensor.Buffer) (body []byte, rows int) {
	index := s.Index(share)
	body, values := NewBody(index, src.DType())
	filled := 0
	for packed, callers := range s.spans(share) {
		if packed.To == filled {
			kernel.Accumulate(packed.Of(values), callers.Of(src))
		} else {
			copy(packed.Of(values).Bytes(), callers.Of(src).Bytes())
		}
		filled = packed.To
	}
	return body, len(index.Rows)
}

// NewBody returns the body of a push of some rows, and the part of it that is for their values.
func NewBody(index Index, dtype tensor.DType) (body []byte, values tensor.Buffer) {
	numbers := index.Numbers()
	body = tensor.NewBuffer(tensor.U8, len(numbers)+index.Len()*dtype.Size()).Bytes()
	return body, tensor.BufferOfBytes(dtype, body[copy(body, numbers):])
}

// Unpack copies the packed values of the rows in a share to dst, which has one row for each of the caller's indices.
func (s Selection) Unpack(share Share, dst, values tensor.Buffer) {
	for packed, callers := range s.spans(share) {
		copy(callers.Of(dst).Bytes(), packed.Of(values).Bytes())
	}
}
