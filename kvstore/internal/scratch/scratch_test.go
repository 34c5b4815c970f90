package scratch

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestABufferIsReusedForItsExactSize(t *testing.T) {
	const size = SmallBytes + 1
	var p Pool
	first, second := p.Borrow(size), p.Borrow(size)
	require.Len(t, first, size)
	require.NotSame(t, &first[0], &second[0])

	p.GiveBack(first)
	require.Len(t, p.Borrow(size+1), size+1)
	require.Same(t, &first[0], &p.Borrow(size)[0])
	require.NotSame(t, &first[0], &p.Borrow(size)[0], "it was lent twice")
}

func TestSmallAndOversizedBuffersAreNotCounted(t *testing.T) {
	var p Pool
	for _, size := range []int{0, SmallBytes, Budget + 2, Budget + 1} {
		b := p.Borrow(size)
		require.Equal(t, size, len(b))
		require.Zero(t, p.bytes)
		p.GiveBack(b)
		require.Zero(t, p.bytes)
		require.Zero(t, spareBytes(&p))
	}
}

func spareBytes(p *Pool) (bytes int) {
	for _, list := range p.spare {
		for _, b := range list {
			bytes += len(b)
		}
	}
	return bytes
}

// The test calls reuse for Borrow, and gives back slices of one array, since to allocate so much would take seconds.
func TestSpareMemoryIsKeptAsFarAsTheBudgetAllows(t *testing.T) {
	memory := make([]byte, Budget)
	sizes := rapid.SampledFrom([]int{Budget / 3, Budget / 8, Budget / 2, SmallBytes + 1, Budget})
	rapid.Check(t, func(t *rapid.T) {
		var p Pool
		var loans []int
		lent := 0
		t.Repeat(map[string]func(*rapid.T){
			"borrow": func(t *rapid.T) {
				size, spare := sizes.Draw(t, "size"), spareBytes(&p)
				isSpare := len(p.spare[size]) > 0
				require.Equal(t, isSpare, p.reuse(size) != nil)
				loans, lent = append(loans, size), lent+size
				if !isSpare && lent+spare <= Budget {
					require.Equal(t, spare, spareBytes(&p), "memory was dropped needlessly")
				}
			},
			"give back": func(t *rapid.T) {
				if len(loans) == 0 {
					t.Skip("nothing is lent")
				}
				i, spare := rapid.IntRange(0, len(loans)-1).Draw(t, "loan"), spareBytes(&p)
				p.GiveBack(memory[:loans[i]])
				if lent+spare <= Budget {
					require.Equal(t, spare+loans[i], spareBytes(&p), "memory was dropped needlessly")
				}
				lent -= loans[i]
				loans = slices.Delete(loans, i, i+1)
			},
			"": func(t *rapid.T) {
				require.Equal(t, lent+spareBytes(&p), p.bytes)
				require.LessOrEqual(t, p.bytes, max(Budget, lent))
			},
		})
	})
}

func TestRoundedGivesFewSizesThatWasteLittle(t *testing.T) {
	require.Equal(t, SmallBytes-1, Rounded(SmallBytes-1))
	sizes := map[int]bool{}
	for size := SmallBytes + 1; size <= SmallBytes<<8; size += 1009 {
		rounded := Rounded(size)
		require.True(t, size <= rounded && rounded <= size+size/4, "%d became %d", size, rounded)
		require.Equal(t, rounded, Rounded(rounded))
		sizes[rounded] = true
	}
	require.LessOrEqual(t, len(sizes), 4*8, "there are four sizes for each doubling")
}
