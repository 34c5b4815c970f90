package layout_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/tensor"
)

// drawSelection returns a caller's indices, which are in any order, may repeat, and may be outside the share.
func drawSelection(t *rapid.T) (share layout.Share, indices []int32, s layout.Selection) {
	share, keyRows := drawShare(t)
	indices = rapid.SliceOfN(rapid.Int32Range(0, int32(keyRows-1)), 0, 20).Draw(t, "indices")
	s, err := layout.Select(tensor.BufferOf(indices), keyRows)
	require.NoError(t, err)
	return share, indices, s
}

// selectedElements returns the elements of the key that are in the share and in one of the rows, in their order.
func selectedElements(share layout.Share, indices []int32) (elements []int) {
	for element := share.From; element < share.To; element++ {
		if slices.Contains(indices, int32(element/share.Width)) {
			elements = append(elements, element)
		}
	}
	return elements
}

func TestPackAddsTheRowsOfOneNumber(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		share, indices, s := drawSelection(t)
		src := ascending(len(indices) * share.Width)
		sums := map[int]int32{}
		for i, value := range src {
			sums[int(indices[i/share.Width])*share.Width+i%share.Width] += value
		}
		wantRows, wantValues := []int64{}, []int32{}
		for _, element := range selectedElements(share, indices) {
			wantRows = append(wantRows, int64(element/share.Width))
			wantValues = append(wantValues, sums[element])
		}
		wantRows = slices.Compact(wantRows)
		require.Equal(t, layout.Index{Share: share, Rows: wantRows}, s.Index(share))

		body, rows := s.Pack(share, tensor.BufferOf(src))
		require.Len(t, wantRows, rows)
		numbers, values := body[:rows*layout.RowNumberBytes], body[rows*layout.RowNumberBytes:]
		index, err := layout.ParseIndex(share, numbers)
		require.NoError(t, err)
		require.Equal(t, wantRows, index.Rows)
		require.Equal(t, wantValues, tensor.Elements[int32](tensor.BufferOfBytes(tensor.I32, values)))
	})
}

// The indices are many, since a sort that is not stable still keeps the order of a short list.
func TestPackAddsInTheCallersOrder(t *testing.T) {
	indices, src, want := make([]int64, 100), make([]float32, 100), make([]float32, 3)
	for i := range indices {
		indices[i], src[i] = int64(i%3), 1/float32(i+1)
		want[i%3] += src[i]
	}
	s, err := layout.Select(tensor.BufferOf(indices), 3)
	require.NoError(t, err)
	body, rows := s.Pack(layout.Layout{Shape: []int{3}}.Whole(), tensor.BufferOf(src))
	require.Equal(t, tensor.BufferOf(want).Bytes(), body[rows*layout.RowNumberBytes:])
}

func TestUnpackFillsEachNamingOfARow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		share, indices, s := drawSelection(t)
		elements := selectedElements(share, indices)
		values := ascending(len(elements))
		want, got := make([]int32, len(indices)*share.Width), make([]int32, len(indices)*share.Width)
		for i := range want {
			if packed := slices.Index(elements, int(indices[i/share.Width])*share.Width+i%share.Width); packed >= 0 {
				want[i] = values[packed]
			}
		}
		s.Unpack(share, tensor.BufferOf(got), tensor.BufferOf(values))
		require.Equal(t, want, got)
	})
}

func TestSelectRefusesARowOutOfRange(t *testing.T) {
	for _, row := range []int64{-1, 4, 1 << 32} {
		_, err := layout.Select(tensor.BufferOf([]int64{0, row}), 4)
		assert.ErrorContains(t, err, "has 4 rows", row)
	}
}
