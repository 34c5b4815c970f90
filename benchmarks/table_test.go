package benchmarks

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
)

const tableWidth, largeTable = 32, 4_000_000

func drawRows(random *rand.Rand, indices *tensor.Tensor, rows int) {
	for i := range indices.Len() {
		tensor.Data[int64](indices)[i] = random.Int64N(int64(rows))
	}
}

// BenchmarkRows gives the time of a call on 100 random rows and a wait, with a table of 4 million rows, over that with one of
// 1,000. The two take turns.
func BenchmarkRows(b *testing.B) {
	type call = func(s *kvstore.Store, ctx context.Context, key string, rows, indices *tensor.Tensor)
	for _, c := range []struct {
		name         string
		call         call
		newOptimizer func(optim.Config) (*optim.Optimizer, error)
		lazy         bool
	}{
		{"push-sgd", (*kvstore.Store).PushRows, optim.NewSGD, false},
		{"push-lazy-adam", (*kvstore.Store).PushRows, optim.NewAdam, true},
		{"look-up", (*kvstore.Store).LookUpRows, optim.NewSGD, false},
	} {
		b.Run(c.name, func(b *testing.B) {
			settings := func() kvstore.Config {
				updater, err := c.newOptimizer(optim.Config{LearningRate: 0.1, Lazy: c.lazy})
				require.NoError(b, err)
				return kvstore.Config{Updater: updater, FillTable: fillWithOnes}
			}
			onStoresOf(b, opened(b, "shm"), settings, func(e *engine.Engine, g *collective.Group, s *kvstore.Store) {
				s.InitTable(ctx, "small", tensor.F32, 1000, tableWidth)
				s.InitTable(ctx, "large", tensor.F32, largeTable, tableWidth)
				rows, indices := tensor.New[float32](100, tableWidth), tensor.New[int64](100)
				random := rand.New(rand.NewPCG(uint64(g.Rank()), 0))
				timeCalls := func(key string, tableRows int) float64 {
					const calls = 500
					start := time.Now()
					for range calls {
						drawRows(random, indices, tableRows)
						c.call(s, ctx, key, rows, indices)
						assert.NoError(b, e.WaitAll(ctx))
					}
					assert.NoError(b, g.Barrier(ctx)) // The small table is on rank 0, whose own calls need no link.
					return time.Since(start).Seconds() * 1e6 / calls
				}
				var small, large []float64
				for range 31 {
					small, large = append(small, timeCalls("small", 1000)), append(large, timeCalls("large", largeTable))
				}
				if g.Rank() == 0 {
					b.ReportMetric(median(small), "µs-small")
					b.ReportMetric(median(large)/median(small), "large/small")
				}
			})
		})
	}
}

// fillWithOnes also makes the system give a table its memory before anything is timed.
func fillWithOnes(_ context.Context, _ string, _ int, rows *tensor.Tensor) error {
	values := tensor.Data[float32](rows)
	for i := range values {
		values[i] = 1
	}
	return nil
}

// BenchmarkTableMemory gives the heap beyond a table of 488 MiB, at its peak, while 4 workers push rows to it and fetch them.
// It includes what the workers allocate, since they share the process.
func BenchmarkTableMemory(b *testing.B) {
	const rowsPerCall = 10_000
	sgd, err := optim.NewSGD(optim.Config{LearningRate: 0.1})
	require.NoError(b, err)
	data := make([]float32, 4*rowsPerCall*tableWidth)
	before := liveMiB()
	onStores(b, local.New(5), kvstore.Config{Servers: 1, Updater: sgd}, func(e *engine.Engine, g *collective.Group, s *kvstore.Store) {
		if !s.IsWorker() {
			return
		}
		s.InitTable(ctx, "table", tensor.F32, largeTable, tableWidth)
		rows := tensor.Wrap(data[g.Rank()*rowsPerCall*tableWidth:][:rowsPerCall*tableWidth], rowsPerCall, tableWidth)
		indices := tensor.New[int64](rowsPerCall)
		drawRows(rand.New(rand.NewPCG(uint64(g.Rank()), 0)), indices, largeTable)
		for range 200 {
			s.PushRows(ctx, "table", rows, indices)
			s.LookUpRows(ctx, "table", rows, indices)
		}
		peak := 0.0
		for g.Rank() == 0 && e.Stats().Pending > 0 {
			peak = max(peak, liveMiB()-before-largeTable*tableWidth*4/(1<<20))
			b.ReportMetric(peak, "MiB-beyond-shard")
		}
	})
}
