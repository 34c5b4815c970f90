package main

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/benchmarks"
)

// fixedSide costs 100 ns an op, except on the workloads that are named.
func fixedSide(name, setup string, threads int, costs map[string]float64) side {
	return side{
		name: name, setup: setup,
		check: func(benchmarks.Workload, int) (int, error) { return threads, nil },
		cost: func(w benchmarks.Workload, _ int, _ time.Duration) (float64, error) {
			if ns, ok := costs[w.Name]; ok {
				return ns, nil
			}
			return 100, nil
		},
	}
}

func TestAPeerGetsItsBestSetupOnEachWorkload(t *testing.T) {
	c := newContest([]side{
		fixedSide("varflow", "", 0, nil),
		fixedSide("peer", "three", 3, map[string]float64{"chain": 50, "fan": 900}),
		fixedSide("peer", "two", 2, map[string]float64{"chain": 70, "fan": 800}),
	}, throughputWorkloads())
	require.NoError(t, c.check())
	for _, w := range c.workloads {
		require.NoError(t, c.measure(w, 1000))
	}
	path := filepath.Join(t.TempDir(), "engine")
	require.NoError(t, c.write(path, append(c.leadsOver("varflow"), lead{"not run", "absent", "varflow"})))

	for suffix, want := range map[string]string{
		".csv": `ns per op,chain,independent,fan,stencil,random
varflow,100,100,100,100,100
peer,50.0,100,800,100,100
`,
		"-ratios.csv": `its time over varflow's,geometric mean,least,greatest
peer,1.32,0.50 on chain,8.00 on fan
`,
		"-setups.csv": `ns per op in each setup,threads,chain,independent,fan,stencil,random
peer: three,3,50.0,100,900,100,100
peer: two,2,70.0,100,800,100,100
`,
	} {
		got, err := os.ReadFile(path + suffix)
		require.NoError(t, err)
		require.Equal(t, want, string(got))
	}
}

func TestASetupThatBreaksTheOrderIsNamed(t *testing.T) {
	broken := fixedSide("peer", "two", 2, nil)
	broken.check = func(benchmarks.Workload, int) (int, error) { return 0, errors.New("out of order") }
	require.EqualError(t, newContest([]side{broken}, throughputWorkloads()).check(), "peer: two: out of order")
}

func TestBothMETGsFollowFromTheOverhead(t *testing.T) {
	const workers, overhead = 2, 700 * time.Nanosecond
	s := side{cost: func(_ benchmarks.Workload, _ int, length time.Duration) (float64, error) {
		return float64(length+overhead) / workers, nil
	}}
	metgs, err := s.metgs(workers)
	require.NoError(t, err)
	require.InDeltaSlice(t, []float64{0.7, 2.8}, metgs, 0.002)
}

func TestEveryPeerFirstGetsAPusherAndAllTheWorkers(t *testing.T) {
	const workers = 4
	for _, peers := range [][]peer{pushedPeers, graphPeers} {
		for _, p := range peers {
			all, working := p.threads(p.setups[0], workers)
			require.Equal(t, workers+1, all, p.name)
			require.GreaterOrEqual(t, working, workers, p.name)
		}
	}
}

func TestASetupWithNoThreadToRunOpsIsLeftOut(t *testing.T) {
	o := options{drivers: t.TempDir(), workers: 1}
	require.NoError(t, os.WriteFile(filepath.Join(o.drivers, "starpu"), nil, 0o600))
	var labels []string
	for _, s := range peerSides(t.Context(), o, pushedPeers) {
		labels = append(labels, s.label())
	}
	require.Equal(t, []string{"StarPU: same threads", "StarPU: same threads, one queue"}, labels)
}

func TestOnlyPicksAPeerByItsShortNameToo(t *testing.T) {
	o := options{only: regexp.MustCompile("^engine/OpenMP$")}
	require.Equal(t, []side{{name: "OpenMP, libgomp"}}, o.chosen("engine", []side{{name: "OpenMP, libgomp"}, {name: "oneTBB"}}))
}
