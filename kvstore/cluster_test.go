package kvstore_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/varflow/varflow/collective"
	_ "github.com/varflow/varflow/collective/mpi"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/base/race"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/internal/testsupport/testsize"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
)

// worker is all that one rank of a test has.
type worker struct {
	fixture
	g *collective.Group
}

type body = func(ctx context.Context, w worker)

// runRank runs body on a worker, and serves on any rank.
func runRank(ctx context.Context, t testing.TB, g *collective.Group, cfg kvstore.Config, run body) error {
	e, err := engine.New(engine.Config{Workers: 2, Logger: zap.NewNop()})
	if err != nil {
		return err
	}
	defer e.Close(ctx)
	if cfg.Group = g; cfg.Updater == perRank {
		cfg.Updater, _ = optim.NewAdam(optim.Config{LearningRate: 0.001})
	}
	s, err := kvstore.New(ctx, e, cfg)
	if err != nil {
		return err
	}
	if s.IsWorker() {
		run(ctx, worker{fixture{s, t, e}, g})
	}
	return s.Close(ctx)
}

// perRank stands for an Adam of each rank's own.
var perRank = new(optim.Optimizer)

// cluster runs n ranks on a simulated clock.
func cluster(t *testing.T, n int, cfg kvstore.Config, run body) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, collective.RunLocal(t.Context(), n, func(ctx context.Context, g *collective.Group) error {
			return runRank(ctx, t, g, cfg, run)
		}))
	})
}

func filled(x float32, shape ...int) *tensor.Tensor {
	t := tensor.New[float32](shape...)
	kernel.Fill(t.Buffer(), float64(x))
	return t
}

// holds pulls a key and checks that all its elements are want.
func (w worker) holds(ctx context.Context, key string, want float32, shape ...int) {
	w.t.Helper()
	out := filled(-99, shape...)
	w.Pull(ctx, key, out)
	if assert.NoError(w.t, w.e.Wait(ctx, out)) {
		assert.Equal(w.t, []float32{want}, slices.Compact(tensor.Data[float32](out)), "key %q on rank %d", key, w.g.Rank())
	}
}

// twice is the updater of MXNet's tests.
var twice = kvstore.UpdaterFunc(func(_ context.Context, _ string, sum, stored *tensor.Tensor) error {
	values := tensor.Data[float32](stored)
	for i, x := range tensor.Data[float32](sum) {
		values[i] += 2 * x
	}
	return nil
})

var shapes = map[string][]int{"scalar": nil, "small": {2, 3}, "medium": {5000}, "split": {3, 333_335}}

// mxnet has the cases of MXNet's own tests, each with its settings.
var mxnet = map[string]struct {
	cfg kvstore.Config
	run body
}{
	"sync":      {kvstore.Config{Updater: twice}, rounds},
	"dedicated": {kvstore.Config{Updater: twice, Servers: 1}, rounds},
	"allreduce": {kvstore.Config{Updater: twice, Mode: kvstore.AllReduce}, rounds},
	"2-bit": {
		kvstore.Config{Updater: twice, Compression: kvstore.TwoBit(0.5)},
		compressed([]float32{0, 0.4, 0.1, 0.2, 0.3, 0.5}, []float32{0, 0, 1, 1, 2, 3}),
	},
	"1-bit": {kvstore.Config{Updater: twice, Compression: kvstore.OneBit(0)}, compressed([]float32{1, -1, 2, 0, -2}, []float32{2, 0, 2, 4, 2})},
}

func rounds(ctx context.Context, w worker) {
	for key, shape := range shapes { // each rank ranges in an order of its own
		w.Init(ctx, key, filled(float32(1+w.g.Rank()), shape...))
	}
	n := w.Workers()
	for k := range 3 {
		for key, shape := range shapes {
			w.holds(ctx, key, float32(1+k*n*(n+1)), shape...)
		}
		for key, shape := range shapes {
			w.WithPriority(len(key)).Push(ctx, key, filled(float32(w.g.Rank()+1), shape...))
		}
	}
	assert.NoError(w.t, w.e.WaitAll(ctx))
}

func compressed(pushes, want []float32) body {
	return func(ctx context.Context, w worker) {
		for _, key := range []string{"small", "split"} {
			w.Init(ctx, key, filled(0, shapes[key]...))
			for i, x := range pushes {
				w.Push(ctx, key, filled(x, shapes[key]...))
				w.holds(ctx, key, want[i]*float32(w.Workers()), shapes[key]...)
				if i == 1 {
					w.Push(ctx, key, filled([]float32{9, float32(math.NaN())}[min(w.g.Rank(), 1)], shapes[key]...))
					assert.ErrorIs(w.t, w.e.WaitAll(ctx), horovod.ErrNotFinite)
				}
			}
		}
	}
}

func TestMXNetsNumbers(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(mxnet)) {
		t.Run(name, func(t *testing.T) {
			if c := mxnet[name]; world != nil {
				require.NoError(t, runRank(t.Context(), t, world, c.cfg, c.run))
			} else {
				cluster(t, 3, c.cfg, c.run)
			}
		})
	}
}

// world is the job's group, when a test has started this binary as a rank.
var world *collective.Group

func TestMain(m *testing.M) {
	if ranktest.Role() == "" {
		ranktest.OverlapWaits()
		goleak.VerifyTestMain(m)
	}
	var err error
	if world, err = collective.Init(context.Background(), collective.Config{Strict: true}); err != nil {
		panic(err)
	}
	status := m.Run()
	_ = world.Close()
	os.Exit(status)
}

func startRanks(t *testing.T, backend, role, test string) (ranks []*ranktest.Process) {
	address := ranktest.FreeAddress(t)
	for r := range 3 {
		ranks = append(ranks, ranktest.Start(t, role, ranktest.Place(r, 3, address, "VARFLOW_BACKEND="+backend), ranktest.Self(t), "-test.run=^"+test+"$"))
	}
	return ranks
}

func TestAcrossProcesses(t *testing.T) {
	// All modes run within one process in any case. By default only these two are repeated on each transport.
	tests := "Test(MXNetsNumbers|StoredDTypes.*)" + testsize.Choose("$/^(sync|allreduce)", "")
	if race.Enabled {
		t.Skip("the race detector cannot see across processes")
	}
	for _, backend := range slices.DeleteFunc([]string{"shm", "tcp"}, func(name string) bool { return !collective.Available(name) }) {
		for _, rank := range startRanks(t, backend, "test", tests) {
			require.Regexp(t, "^PASS\n", rank.Succeed())
		}
	}
	ranktest.EachMPI(t, func(t *testing.T, _ string, mpirun func(int, ...string) []string) {
		require.Equal(t, 2, strings.Count(ranktest.Start(t, "test", nil, mpirun(2, "-test.run=^"+tests+"$")...).Succeed(), "PASS"))
	})
}

// Of three processes, ranks 0 and 1 work and rank 2 serves. The role is the mode and the rank that is killed.
func TestAKilledRank(t *testing.T) {
	if world == nil {
		for role, want := range map[string]string{"0 1": "rank 1: rank lost", "0 2": "rank 2: rank lost", "1 2": "rank 2: rank lost", "1 1": "went on"} {
			ranks := startRanks(t, "tcp", role, "TestAKilledRank")
			ranks[0].Expect("running")
			require.NoError(t, ranks[role[2]-'0'].Kill())
			require.Contains(t, ranks[0].Expect("dead: ["+role[2:]+"]"), want)
		}
		return
	}
	cfg := kvstore.Config{Servers: 1, Mode: kvstore.Mode(ranktest.Role()[0] - '0')}
	_ = runRank(t.Context(), t, world, cfg, func(ctx context.Context, w worker) {
		x := filled(1, 100_000)
		w.Init(ctx, "x", x)
		var err error
		for round, since := 0, 0; w.g.Rank() != 0 || (err == nil && since < 5); round++ { // only rank 0 reports, and leaves
			w.PushPull(ctx, "x", x, x)
			if err = w.e.Wait(ctx, x); round == 2 {
				fmt.Println("running")
			}
			since += len(w.DeadRanks())
		}
		for w.DeadRanks() == nil {
			runtime.Gosched()
		}
		fmt.Println("dead:", w.DeadRanks(), cmp.Or(err, errors.New("went on")))
	})
}
