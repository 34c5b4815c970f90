package share

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSharesFollowEachOtherAndTheFirstAreLarger(t *testing.T) {
	for n, want := range map[int][]int{0: {0, 0, 0}, 2: {1, 2, 2}, 6: {2, 4, 6}, 7: {3, 5, 7}} {
		end := 0
		for rank := range 3 {
			from, to := Of(n, rank, 3)
			require.Equal(t, []int{end, want[rank]}, []int{from, to})
			end = to
		}
	}
}
