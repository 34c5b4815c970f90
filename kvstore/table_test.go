package kvstore_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil"
)

// numberRows fills each row with its number.
func numberRows(_ context.Context, _ string, firstRow int, rows *tensor.Tensor) error {
	values := tensor.Data[float32](rows)
	for i := range values {
		values[i] = float32(firstRow + i/(len(values)/rows.Shape()[0]))
	}
	return nil
}

// lookUp returns the first element of some rows, and checks that the others of each row equal it.
func (f fixture) lookUp(ctx context.Context, key string, width int, rows ...int64) (firsts []float32) {
	f.t.Helper()
	out := filled(-99, len(rows), width)
	f.LookUpRows(ctx, key, out, tensor.Wrap(rows))
	assert.NoError(f.t, f.e.Wait(ctx, out))
	for row := range slices.Chunk(tensor.Data[float32](out), width) {
		firsts = append(firsts, slices.Compact(row)...)
	}
	return firsts
}

func TestATableStartsOnItsServers(t *testing.T) {
	for _, cfg := range []kvstore.Config{{}, {Servers: 2}, {Mode: kvstore.Async}, {Mode: kvstore.AllReduce}} {
		cfg.FillTable = numberRows
		cluster(t, 3, cfg, func(ctx context.Context, w worker) {
			for _, shape := range [][]int{{5, 2}, {250_001, 4}, {5, 200_003}} { // the last has rows that straddle the servers
				w.InitTable(ctx, "table", tensor.F32, shape...)
				last, middle := int64(shape[0]-1), int64(shape[0]/2)
				assert.Equal(t, []float32{float32(last), 0, float32(middle), float32(last), 1}, w.lookUp(ctx, "table", shape[1], last, 0, middle, last, 1))
				assert.Empty(t, w.lookUp(ctx, "table", shape[1]))
			}
		})
	}
}

func TestWrongTablesAreRefused(t *testing.T) {
	cfg := kvstore.Config{FillTable: func(_ context.Context, key string, _ int, _ *tensor.Tensor) error {
		return map[string]error{"failing": errBoom}[key]
	}}
	cluster(t, 2, cfg, func(ctx context.Context, w worker) {
		row, first := filled(0, 1, 2), tensor.Wrap([]int32{0})
		for _, c := range []struct {
			key   string
			dtype tensor.DType
			shape []int
			want  string
		}{
			{"a", tensor.F32, nil, "a table needs a shape"},
			{"b", tensor.F32, []int{-1, 2}, "no negative dimension"},
			{"c", tensor.F32, []int{1 << 30, 1 << 30}, "at most 281474976710656 elements"},
			{"d", 0, []int{2}, "is no dtype"},
			{"e", tensor.F32, []int{2 + w.g.Rank(), 2}, "rank 1 has float32[3 2]"},
			{"failing", tensor.F32, []int{2}, "FillTable failed: boom"},
		} {
			w.InitTable(ctx, c.key, c.dtype, c.shape...)
			assert.ErrorContains(t, w.e.WaitAll(ctx), c.want)
		}

		w.InitTable(ctx, "table", tensor.F32, 4, 3)
		w.LookUpRows(ctx, "table", row, first)
		assert.ErrorContains(t, w.e.Wait(ctx, row), `1 rows of key "table" are float32[1 3], not float32[1 2]`)
	})
}

// rowRecorder adds the sum, and notes which rows it is given.
type rowRecorder struct {
	kvstore.UpdaterFunc
	mu    sync.Mutex
	calls []string
}

func (*rowRecorder) TakesRows(key string) bool { return key != "dense" }

func (r *rowRecorder) UpdateRows(_ context.Context, key string, rows []int, sum, stored *tensor.Tensor) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls = append(r.calls, fmt.Sprint(key, rows, tensor.Data[float32](sum), stored.Shape()))
	return nil
}

func TestARowUpdaterGetsOnlyThePushedRows(t *testing.T) {
	updater := &rowRecorder{UpdaterFunc: twice}
	cluster(t, 2, kvstore.Config{Updater: updater}, func(ctx context.Context, w worker) {
		for key, rows := range map[string]int{"small": 10, "dense": 10, "split": 1_000_000} {
			w.InitTable(ctx, key, tensor.F32, rows, 1)
			indices := [][]int64{{int64(rows - 1), 2, 2}, {2, 1, 0}}[w.g.Rank()]
			w.PushRows(ctx, key, filled(1, 3, 1), tensor.Wrap(indices))
		}
		assert.Equal(t, []float32{6, 0}, w.lookUp(ctx, "dense", 1, 2, 3))

		// A round in which some worker pushes the whole value goes to Update.
		if w.g.Rank() == 0 {
			w.Push(ctx, "small", filled(1, 10, 1))
		} else {
			w.PushRows(ctx, "small", filled(1, 1, 1), tensor.Wrap([]int32{3}))
		}
		assert.Equal(t, []float32{2, 4}, w.lookUp(ctx, "small", 1, 2, 3))
	})
	assert.ElementsMatch(t, []string{
		"small[0 1 2 9] [1 1 3 1] [10 1]", "split[0 1 2] [1 1 3] [500000]", "split[499999] [1] [500000]",
	}, updater.calls)
}

func TestMomentumMovesOtherRowsUnlessItIsLazy(t *testing.T) {
	for lazy, want := range map[bool][]float32{false: {-1.5, -1}, true: {-1, -1}} {
		sgd, err := optim.NewSGD(optim.Config{LearningRate: 1, Momentum: 0.5, Lazy: lazy})
		require.NoError(t, err)
		ctx, f := start(t, sgd)
		f.InitTable(ctx, "table", tensor.F32, 3, 2)
		for row := range int32(2) {
			f.PushRows(ctx, "table", filled(1, 1, 2), tensor.Wrap([]int32{row}))
		}
		assert.Equal(t, want, f.lookUp(ctx, "table", 2, 0, 1))
	}
}

func TestAWrapperMustNotHideThatItsOptimizerIsLazy(t *testing.T) {
	sgd, err := optim.NewSGD(optim.Config{LearningRate: 1, Momentum: 0.5, Lazy: true})
	require.NoError(t, err)
	_, err = kvstore.New(t.Context(), testutil.Engine(t, engine.Config{}), kvstore.Config{Updater: wrapped{sgd}})
	require.ErrorContains(t, err, "give it a TakesRows method")

	ctx, f := start(t, wrappedForRows{sgd})
	f.InitTable(ctx, "table", tensor.F32, 3, 2)
	for row := range int32(2) {
		f.PushRows(ctx, "table", filled(1, 1, 2), tensor.Wrap([]int32{row}))
	}
	assert.Equal(t, []float32{-1, -1}, f.lookUp(ctx, "table", 2, 0, 1))
}

type wrappedForRows struct{ *optim.Optimizer }

func (wrappedForRows) TakesRows(string) bool { return true }

func TestRowsWhoseNumbersAreTooManyForTheirRequest(t *testing.T) {
	cluster(t, 3, kvstore.Config{Servers: 2, FillTable: numberRows}, func(ctx context.Context, w worker) {
		var rows []int64
		var want []float32
		for row := 499_999; row >= 0; row -= 100 {
			rows, want = append(rows, int64(row)), append(want, float32(row))
		}
		w.InitTable(ctx, "table", tensor.F32, 500_000, 2)
		assert.Equal(t, want, w.lookUp(ctx, "table", 2, rows...))
	})
}

func TestAKeyThatIsNoLongerSplitLeavesItsOtherServers(t *testing.T) {
	cluster(t, 3, kvstore.Config{Updater: perRank, Dir: t.TempDir()}, func(ctx context.Context, w worker) {
		w.InitTable(ctx, "w", tensor.F32, splitElements)
		w.Init(ctx, "w", filled(3, 2))
		_, err := w.Save(ctx, kvstore.CheckpointInfo{}, 1) // A share that was left would not fit.
		assert.NoError(t, errors.Join(err, loadLatest(ctx, w.fixture)))
		w.holds(ctx, "w", 3, 2)
	})
}

func TestRowsAllocateNothingOfTheTablesSize(t *testing.T) {
	const rows, width, tableBytes = 1 << 20, 8, 32 << 20
	allocated := func() uint64 {
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return m.TotalAlloc
	}
	for _, cfg := range []kvstore.Config{{}, {Compression: kvstore.TwoBit(1)}, {Mode: kvstore.AllReduce}} {
		copies, before := 1, allocated()
		if cfg.Mode == kvstore.AllReduce {
			copies = 2
		}
		require.NoError(t, collective.RunLocal(t.Context(), 2, func(ctx context.Context, g *collective.Group) (err error) {
			cfg := cfg
			if cfg.Updater, err = optim.NewSGD(optim.Config{LearningRate: 1}); err != nil {
				return err
			}
			return runRank(ctx, t, g, cfg, func(ctx context.Context, w worker) {
				w.InitTable(ctx, "table", tensor.F32, rows, width)
				w.PushRows(ctx, "table", filled(1, 2, width), tensor.Wrap([]int32{0, rows - 1}))
				assert.Equal(t, []float32{-2, 0, -2}, w.lookUp(ctx, "table", width, 0, 1, rows-1))
			})
		}))
		assert.Less(t, int(allocated()-before)-copies*tableBytes, tableBytes/4, "%+v", cfg)
	}
}
