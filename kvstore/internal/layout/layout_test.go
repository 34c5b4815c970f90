package layout_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/tensor"
)

func TestSharesTileTheKeyEvenly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		servers := rapid.IntRange(1, 9).Draw(t, "servers")
		enough := 8 * servers
		rows := rapid.IntRange(1, 2*enough).Draw(t, "rows")
		a, b := rapid.IntRange(1, 1000).Draw(t, "a"), rapid.IntRange(1, 7).Draw(t, "b")
		key, width := layout.Layout{DType: tensor.F32, Shape: []int{rows, a, b}}, a*b

		end, least, most := 0, key.Len(), 0
		for server := range servers {
			share := key.Split(server, servers)
			require.Equal(t, end, share.From)
			require.Equal(t, width, share.Width)
			end, least, most = share.To, min(least, share.Len()), max(most, share.Len())
			if rows >= enough {
				require.True(t, share.HasWholeRows(), share)
			}
		}
		require.Equal(t, layout.Share{Span: layout.Span{To: rows * width}, Width: width}, key.Whole())
		require.Equal(t, rows*width, end)
		if rows >= enough {
			require.LessOrEqual(t, most-least, width)
		} else {
			require.LessOrEqual(t, most-least, 1)
		}
	})
}

func TestRowsAreCutOnlyIfTooFew(t *testing.T) {
	assert.Equal(t, layout.Span{To: 75}, layout.Layout{Shape: []int{15, 10}}.Split(0, 2).Span)
	assert.Equal(t, layout.Span{To: 90}, layout.Layout{Shape: []int{17, 10}}.Split(0, 2).Span)
}

// drawShare returns any run of the elements of a small key, so it often cuts rows, and may be empty.
func drawShare(t *rapid.T) (share layout.Share, keyRows int) {
	keyRows, share.Width = rapid.IntRange(1, 8).Draw(t, "keyRows"), rapid.IntRange(1, 5).Draw(t, "width")
	elements := keyRows * share.Width
	share.From = rapid.IntRange(0, elements/2).Draw(t, "from")
	share.To = elements - rapid.IntRange(0, elements-share.From).Draw(t, "after")
	return share, keyRows
}

// placesOf looks at each element of a share, and returns the places of those in a row.
func placesOf(share layout.Share, row int) (places []int) {
	for place := range share.Len() {
		if (share.From+place)/share.Width == row {
			places = append(places, place)
		}
	}
	return places
}

func expand(spans ...layout.Span) (places []int) {
	for _, span := range spans {
		for place := span.From; place < span.To; place++ {
			places = append(places, place)
		}
	}
	return places
}

func TestAShareKnowsItsRows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		share, keyRows := drawShare(t)
		first, end := share.Rows()
		whole := true
		for row := range keyRows {
			places := placesOf(share, row)
			require.Equal(t, places != nil, first <= row && row < end, "row %d", row)
			if places != nil {
				require.Equal(t, places, expand(share.Places(row)))
				whole = whole && len(places) == share.Width
			}
		}
		if share.Len() > 0 {
			require.Equal(t, whole, share.HasWholeRows())
		}
	})
}

func TestAKeyIsSplitFromAMillionElements(t *testing.T) {
	assert.False(t, layout.Layout{Shape: []int{999_999}}.IsSplit())
	assert.True(t, layout.Layout{Shape: []int{1000, 1000}}.IsSplit())
}

func TestCheckRefusesWhatCouldOverflow(t *testing.T) {
	for _, shape := range [][]int{nil, {0}, {3, 0, 2}, {layout.MaxElements}, {1 << 24, 1 << 24}} {
		assert.NoError(t, layout.Layout{DType: tensor.F32, Shape: shape}.Check(), shape)
	}
	for _, shape := range [][]int{{-1}, {-2, -2}, {layout.MaxElements + 1}, {1 << 32, 1 << 32}, {0, 1 << 32, 1 << 32}} {
		assert.Error(t, layout.Layout{DType: tensor.F32, Shape: shape}.Check(), shape)
	}
	assert.Error(t, layout.Of(nil).Check())
}
