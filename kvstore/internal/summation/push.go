package summation

import (
	"fmt"

	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/kvstore/internal/compress"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/tensor"
)

// Encoding says what the body of a push holds. With the zero value it is each element of the share.
type Encoding struct {
	// Compression, if set, says that it is the codes of those elements.
	Compression compress.Scheme
	// Sparse says that it is the numbers of so many Rows, and then their packed values.
	Sparse bool
	Rows   int
}

// Push is one worker's part of a sum.
type Push struct {
	Encoding
	// Size is the length of the body.
	Size int
	// Body is shorter than Size if it has to be fetched.
	Body []byte

	numbers []byte       // of its rows
	index   layout.Index // the same, once they are checked
	buffer  []byte       // into which its slices are fetched
	data    []byte       // what the present slice needs of the body
}

func (p *Push) atHand() bool { return len(p.Body) == p.Size }

func (p *Push) numberBytes() int { return p.Rows * layout.RowNumberBytes }

// checkSize is all that can be checked before the numbers of the rows are at hand.
func (p *Push) checkSize(dtype tensor.DType, share layout.Share) error {
	var fits bool
	switch first, end := share.Rows(); {
	case p.Sparse:
		fits = p.Rows <= end-first && p.numberBytes() <= p.Size
	case p.Compression.Bits != 0:
		fits = dtype == tensor.F32 && p.Size == p.Compression.Size(share.Len())
	default:
		fits = p.Size == share.Len()*dtype.Size()
	}
	if !fits {
		return fmt.Errorf("a push of %d bytes to %d %v: %w", p.Size, share.Len(), dtype, wire.ErrMalformed)
	}
	return nil
}

func (p *Push) parseIndex(dtype tensor.DType, share layout.Share) (err error) {
	p.index, err = layout.ParseIndex(share, p.numbers)
	if err == nil && p.Size != p.numberBytes()+p.index.Len()*dtype.Size() {
		return fmt.Errorf("a push of %d bytes to %d rows: %w", p.Size, p.Rows, wire.ErrMalformed)
	}
	return err
}

// offset returns how much of the body comes before a place in the share, which is the start or the end of a slice.
func (p *Push) offset(dtype tensor.DType, place int) int {
	switch {
	case p.Sparse:
		return p.numberBytes() + p.index.Before(place)*dtype.Size()
	case p.Compression.Bits != 0:
		return p.Compression.Size(place)
	}
	return place * dtype.Size()
}
