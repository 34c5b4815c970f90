package benchmarks

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
)

// followed returns, for each op of a workload whose ops each write their own variable, the ops that it follows.
func followed(t *testing.T, w Workload) [][]int {
	require.NoError(t, w.check())
	var all [][]int
	for i, op := range w.Ops {
		require.Equal(t, []int{i}, op.Writes)
		all = append(all, append([]int{}, op.Reads...))
	}
	return all
}

func TestPatternsAreThoseOfTaskBench(t *testing.T) {
	require.Equal(t, [][]int{
		{}, {}, {}, {}, {},
		{0, 1}, {0, 1, 2}, {1, 2, 3}, {2, 3, 4}, {3, 4},
		{5, 7}, {6, 8}, {5, 7, 9}, {6, 8}, {7, 9},
		{10, 14}, {11}, {12}, {13}, {10, 14},
		{15, 16}, {15, 16, 17}, {16, 17, 18}, {17, 18, 19}, {18, 19},
	}, followed(t, FFT(5, 5)))
	require.Equal(t, [][]int{{}, {}, {0, 1}, {0, 1}, {2, 3}, {2, 3}}, followed(t, FFT(2, 3)))
	require.Equal(t, [][]int{{}, {0}, {1}}, followed(t, FFT(1, 3)))

	require.Equal(t, [][]int{{}, {0}, {0}, {1}, {1}, {2}, {3}, {3}, {4}}, followed(t, Tree(3, 4)))
	require.Equal(t, [][]int{{}, {}, {}, {0, 1, 2}, {0, 1, 2}, {0, 1, 2}}, followed(t, AllToAll(3, 2)))

	for radix, want := range map[int][][]int{
		0:           {{}, {}, {}, {}},
		1:           {{0}, {1}, {2}, {3}},
		2:           {{0}, {0, 1}, {1, 2}, {2, 3}},
		3:           {{0, 1}, {0, 1, 2}, {1, 2, 3}, {2, 3}},
		math.MaxInt: {{0, 1, 2, 3}, {0, 1, 2, 3}, {0, 1, 2, 3}, {0, 1, 2, 3}},
	} {
		require.Equal(t, want, followed(t, Nearest(4, 2, radix))[4:], radix)
	}
}

func TestPatternsRunInOrder(t *testing.T) {
	for _, w := range []Workload{FFT(8, 6), Tree(8, 6), AllToAll(8, 6), Nearest(8, 6, 5)} {
		for _, s := range []Scheduler{Engine(engine.Config{}), Replayed(engine.Config{}), ChannelPool()} {
			require.NoError(t, CheckOrder(s, w, 3, 200), s.Name)
		}
	}
}

func TestAPatternWithWrongArgumentsFailsWhenUsed(t *testing.T) {
	for want, w := range map[string]Workload{
		`"fft": a width of 0`:   FFT(0, 1),
		"and -1 steps":          Tree(1, -1),
		"a radix of -1":         Nearest(4, 4, -1),
		"over 4194304 ops":      FFT(math.MaxInt, math.MaxInt),
		"67108864 dependencies": AllToAll(10_000, 100).Doing(nil),
	} {
		require.ErrorContains(t, errorOf(Measure(ChannelPool(), w, 1, 1)), want)
	}
}
