package printable

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
)

func TestRanks(t *testing.T) {
	for want, ranks := range map[string][]int{
		"no rank":         nil,
		"rank 3":          {3, 3},
		"ranks 0-3, 7, 8": {8, 7, 3, 2, 1, 0},

		"ranks 0, 2, 4, 6, 8, 10, 12, 14 and 2 more": {0, 2, 4, 6, 8, 10, 12, 14, 16, 17},
	} {
		assert.Equal(t, want, Ranks(ranks))
	}
}

func TestLine(t *testing.T) {
	assert.Equal(t, `"größe" isn't\n\x1b[2J`, Line("\"größe\" isn't\n\x1b[2J"))
}

func TestShorten(t *testing.T) {
	text := "save: " + strings.Repeat("é", 20) + ": disk full"
	assert.Equal(t, text, Shorten(text, len(text)))
	assert.Equal(t, "save: éé [...] : disk full", Shorten(text, 29))
	for limit := range len(text) {
		short := Shorten(text, limit)
		assert.LessOrEqual(t, len(short), limit)
		assert.True(t, utf8.ValidString(short), short)
	}
}
