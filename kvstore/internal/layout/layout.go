package layout

import (
	"fmt"
	"slices"

	"github.com/varflow/varflow/internal/base/share"
	"github.com/varflow/varflow/tensor"
)

const (
	// splitElements is the size from which a key is spread over all servers, as in MXNet.
	splitElements = 1_000_000
	// minRowsPerServer is the fewest with which shares of whole rows are nearly even.
	minRowsPerServer = 8
	// MaxElements bounds a key, so that no count of its bytes overflows.
	MaxElements = 1 << 48
)

// Layout is the dtype and shape of a key. The zero value is that of a key whose Init had no tensor.
type Layout struct {
	DType tensor.DType
	Shape []int
}

// Of returns the layout of t, which may be nil.
func Of(t *tensor.Tensor) Layout {
	if t == nil {
		return Layout{}
	}
	return Layout{t.DType(), t.Shape()}
}

func (l Layout) String() string { return fmt.Sprintf("%v%v", l.DType, l.Shape) }

// Check returns an error unless a key can have this layout.
func (l Layout) Check() error {
	if l.DType.Size() == 0 {
		return fmt.Errorf("%v is no dtype", l.DType)
	}
	elements := 1
	for _, d := range l.Shape {
		if d < 0 || d > MaxElements/elements {
			return fmt.Errorf("the shape %v: want no negative dimension, and at most %d elements", l.Shape, MaxElements)
		}
		elements *= max(d, 1)
	}
	return nil
}

// Fits tells whether t has this layout.
func (l Layout) Fits(t *tensor.Tensor) bool {
	return l.DType == t.DType() && slices.Equal(l.Shape, t.Shape())
}

// Len returns the number of elements.
func (l Layout) Len() int { return product(l.Shape) }

// Width returns the number of elements in a row.
func (l Layout) Width() int { return product(l.Shape[min(1, len(l.Shape)):]) }

func product(dimensions []int) int {
	n := 1
	for _, d := range dimensions {
		n *= d
	}
	return n
}

// WithRows returns the layout of so many rows of a key that is no scalar.
func (l Layout) WithRows(rows int) Layout {
	return Layout{l.DType, append([]int{rows}, l.Shape[1:]...)}
}

// IsSplit tells whether every server holds a share of the key.
func (l Layout) IsSplit() bool { return l.Len() >= splitElements }

// Whole returns the share of a server that holds all of the key.
func (l Layout) Whole() Share { return Share{Span{0, l.Len()}, l.Width()} }

// Split returns one server's share of a key that is split. It is whole rows, unless they are too few to divide evenly.
func (l Layout) Split(server, servers int) Share {
	unit := l.Width()
	if l.Shape[0] < minRowsPerServer*servers {
		unit = 1
	}
	from, to := share.Of(l.Len()/unit, server, servers)
	return Share{Span{from * unit, to * unit}, l.Width()}
}

// Span is the elements from From up to To.
type Span struct{ From, To int }

// Len returns their number.
func (s Span) Len() int { return s.To - s.From }

// Of returns those elements of b.
func (s Span) Of(b tensor.Buffer) tensor.Buffer { return b.Slice(s.From, s.To) }

// Share is the elements of a key that one server holds. A place in a share counts from its first element.
type Share struct {
	Span
	// Width is the number of elements in a row of the key.
	Width int
}

// Rows returns the rows of the key that have an element in the share.
func (s Share) Rows() (first, end int) {
	if s.Len() == 0 {
		return 0, 0
	}
	return s.From / s.Width, (s.To + s.Width - 1) / s.Width
}

// HasWholeRows tells whether no row lies partly in the share.
func (s Share) HasWholeRows() bool { return s.Width > 0 && s.From%s.Width == 0 && s.To%s.Width == 0 }

// Places returns where in the share one of its rows is.
func (s Share) Places(row int) Span {
	return Span{max(row*s.Width, s.From) - s.From, min((row+1)*s.Width, s.To) - s.From}
}
