package supervise

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzParseStat(f *testing.F) {
	const stat = "12 (a) Z 1 (b) S 7 8 9 0 -1"
	entry, live := parseStat(stat)
	require.True(f, live)
	require.Equal(f, processEntry{id: 12, parent: 7, group: 8, session: 9}, entry)
	_, live = parseStat("12 (sh) Z 7 8 9 0 -1")
	require.False(f, live)

	f.Add(stat)
	f.Fuzz(func(t *testing.T, stat string) {
		if entry, live := parseStat(stat); live {
			require.Greater(t, entry.group, 1)
		}
	})
}
