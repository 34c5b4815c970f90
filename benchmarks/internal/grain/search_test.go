package grain

import (
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func withOverhead(overhead time.Duration) func(time.Duration) (float64, error) {
	return func(d time.Duration) (float64, error) { return float64(d) / float64(d+overhead), nil }
}

func TestSearchAtFindsTheGoal(t *testing.T) {
	for _, c := range []struct {
		goal           float64
		overhead, want time.Duration
	}{
		{0.8, 700, 2800},
		{0.5, 700, 700},
		{0.5, 50, 50},
		{0.5, 1, 31},
		{0.5, time.Second, 0},
	} {
		metg, err := SearchAt(c.goal, withOverhead(c.overhead))
		require.NoError(t, err)
		require.InDelta(t, float64(c.want), float64(metg), 1, "%+v", c)
	}
	_, err := SearchAt(Efficiency, func(time.Duration) (float64, error) { return 1, io.EOF })
	require.ErrorIs(t, err, io.EOF)
}

func TestSearchesShareWhatIsRemembered(t *testing.T) {
	calls := map[time.Duration]int{}
	efficiency := Remember(func(d time.Duration) (float64, error) {
		calls[d]++
		return withOverhead(300)(d)
	})
	for _, goal := range []float64{Efficiency, TaskBenchEfficiency} {
		_, err := SearchAt(goal, efficiency)
		require.NoError(t, err)
	}
	require.Equal(t, map[time.Duration]int{125: 1, 250: 1, 500: 1, 1000: 1, 2000: 1}, calls)
}
