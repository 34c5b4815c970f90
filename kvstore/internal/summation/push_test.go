package summation

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/kvstore/internal/compress"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/scratch"
	"github.com/varflow/varflow/tensor"
)

// try returns the error of a Summation of the round, at whichever stage it comes.
func (r *round) try(mayPack bool) error {
	var s Summation
	defer s.Release()
	if err := s.Start(r.dtype, r.share, r.pushes, mayPack, new(scratch.Pool)); err != nil {
		return err
	}
	_, err := finish(&s, r.bodies)
	return err
}

func TestAPushOfAnyOtherSizeIsMalformed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := drawRound(t)
		i := rapid.IntRange(0, len(r.pushes)-1).Draw(t, "push")
		p := &r.pushes[i]
		sizes := rapid.OneOf(rapid.IntRange(0, p.Size+9), rapid.IntRange(max(p.Size-9, 0), p.Size+9))
		p.Size = sizes.Filter(func(size int) bool { return size != p.Size }).Draw(t, "size")
		body := tensor.NewBuffer(tensor.U8, p.Size).Bytes()
		copy(body, r.bodies[i])
		r.bodies[i], p.Body = body, nil
		if rapid.Bool().Draw(t, "atHand") {
			p.Body = body
		}
		require.ErrorIs(t, r.try(rapid.Bool().Draw(t, "mayPack")), wire.ErrMalformed)
	})
}

func TestAPushThatDoesNotFitItsShareIsMalformed(t *testing.T) {
	share := layout.Share{Span: layout.Span{From: 4, To: 10}, Width: 2}
	twoRows := func(rows ...int64) []byte { return slices.Concat(tensor.BufferOf(rows).Bytes(), make([]byte, 2*2*8)) }
	for name, c := range map[string]struct {
		encoding Encoding
		body     []byte
	}{
		"codes for float64":        {Encoding{Compression: compress.Scheme{Bits: 1}}, make([]byte, 4)},
		"a row before the share":   {Encoding{Sparse: true, Rows: 2}, twoRows(1, 2)},
		"a row after the share":    {Encoding{Sparse: true, Rows: 2}, twoRows(4, 5)},
		"a row twice":              {Encoding{Sparse: true, Rows: 2}, twoRows(3, 3)},
		"fewer rows than it has":   {Encoding{Sparse: true, Rows: 1}, twoRows(2, 3)},
		"more rows than it has":    {Encoding{Sparse: true, Rows: 3}, twoRows(2, 3)},
		"more rows than can exist": {Encoding{Sparse: true, Rows: 1 << 40}, twoRows(2, 3)},
	} {
		for _, atHand := range []bool{false, true} {
			r := newRound(tensor.F64, share, 1)
			r.push(c.encoding, atHand, c.body)
			assert.ErrorIs(t, r.try(true), wire.ErrMalformed, name)
		}
	}
}

// The numbers are fetched before they can be checked, so their count must be refused before memory is taken for them.
func TestStartRefusesMoreRowsThanTheShareHas(t *testing.T) {
	var s Summation
	pushes := []Push{{Encoding: Encoding{Sparse: true, Rows: 1 << 36}, Size: 1 << 40}}
	err := s.Start(tensor.F32, layout.Share{Span: layout.Span{To: 6}, Width: 2}, pushes, true, new(scratch.Pool))
	require.ErrorIs(t, err, wire.ErrMalformed)
}
