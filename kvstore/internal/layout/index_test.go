package layout_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/tensor"
)

// drawIndex returns some rows of a share, and the place of each of their packed values.
func drawIndex(t *rapid.T) (index layout.Index, places []int) {
	share, keyRows := drawShare(t)
	index.Share = share
	for row := range keyRows {
		if own := placesOf(share, row); own != nil && rapid.IntRange(0, 2).Draw(t, "omit") < 2 {
			index.Rows = append(index.Rows, int64(row))
			places = append(places, own...)
		}
	}
	return index, places
}

func TestBeforeAndPlaceCountPackedValues(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		index, places := drawIndex(t)
		require.Equal(t, len(places), index.Len())
		for place := range index.Share.Len() + 1 {
			before, _ := slices.BinarySearch(places, place)
			require.Equal(t, before, index.Before(place), "before place %d", place)
		}
		for packed, place := range append(places, index.Share.Len()) {
			require.Equal(t, place, index.Place(packed), "packed value %d", packed)
		}
	})
}

func TestRunsAreThePlacesOfTheRows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		index, places := drawIndex(t)
		require.Equal(t, places, expand(slices.Collect(index.AllRuns())...))
		joined := slices.Collect(index.JoinedRuns())
		require.Equal(t, places, expand(joined...))
		for i := 1; i < len(joined); i++ {
			require.Less(t, joined[i-1].To, joined[i].From, "runs that could be one")
		}

		from := rapid.IntRange(0, index.Share.Len()).Draw(t, "withinFrom")
		to := rapid.IntRange(from, index.Share.Len()).Draw(t, "withinTo")
		var want []int
		for _, place := range places {
			if from <= place && place < to {
				want = append(want, place)
			}
		}
		runs := slices.Collect(index.Runs(layout.Span{From: from, To: to}))
		require.Equal(t, want, expand(runs...))
		for _, run := range runs {
			require.True(t, from <= run.From && run.From <= run.To && run.To <= to, run)
		}
	})
}

func TestSpreadWritesOnlyTheRows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		index, places := drawIndex(t)
		values, want, got := ascending(len(places)), make([]int32, index.Share.To+3), make([]int32, index.Share.To+3)
		for packed, place := range places {
			want[index.Share.From+place] = values[packed]
		}
		index.Spread(tensor.BufferOf(got), tensor.BufferOf(values))
		require.Equal(t, want, got)
	})
}

// ascending returns the numbers from 1 to n, which tell where a value has come from.
func ascending(n int) []int32 {
	values := make([]int32, n)
	for i := range values {
		values[i] = int32(i + 1)
	}
	return values
}

// ParseIndex accepts exactly the lists of ascending rows that have an element in the share.
func FuzzParseIndex(f *testing.F) {
	for _, rows := range [][]int64{{}, {1, 2, 4}, {0}, {5}, {2, 2}, {3, 2}, {-1}, {1 << 62}} {
		f.Add(uint8(4), uint8(9), uint8(3), layout.Index{Rows: rows}.Numbers())
	}
	f.Add(uint8(0), uint8(9), uint8(3), make([]byte, 7))
	f.Add(uint8(0), uint8(0), uint8(0), make([]byte, 8))
	f.Fuzz(func(t *testing.T, from, elements, width uint8, data []byte) {
		share := layout.Share{Span: layout.Span{From: int(from), To: int(from) + int(elements)}, Width: int(width)}
		if width == 0 {
			share = layout.Share{} // A key with empty rows has no elements.
		}
		valid, last, values := len(data)%layout.RowNumberBytes == 0, -1, 0
		for rest := data; valid && len(rest) > 0; rest = rest[layout.RowNumberBytes:] {
			row := int(binary.NativeEndian.Uint64(rest))
			own := len(placesOf(share, row))
			valid, last, values = row > last && own > 0, row, values+own
		}

		aligned := tensor.NewBuffer(tensor.U8, len(data)).Bytes()
		copy(aligned, data)
		index, err := layout.ParseIndex(share, aligned)
		if !valid {
			require.ErrorIs(t, err, wire.ErrMalformed)
			return
		}
		require.NoError(t, err)
		require.Equal(t, string(data), string(index.Numbers()))
		require.Equal(t, values, index.Len())
	})
}
