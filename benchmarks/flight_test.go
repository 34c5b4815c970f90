package benchmarks

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/tensor"
)

// BenchmarkFlightRecorder times an all-reduce of one float between two ranks, on groups with a flight recorder and on groups
// with none, and gives the recorder's cost in percent. A folder is set, so its clock runs. Each of the b.N trials is a short
// run of both, and the figure is the median of their ratios, so that noise hits both alike. Use -benchtime 3000x.
//
// Both sides run one build, so the figure leaves out what a group with no recorder still does: its tests for a nil log, the
// larger memory of a call, and in Group.do the packing of the call's summary into the word by which it takes the group.
//
// "plain" is Group.AllReduce. "named" is Session.AllReduce and a wait for it, and "fused" is 100 of them and one wait.
func BenchmarkFlightRecorder(b *testing.B) {
	b.Setenv(flight.Variable, b.TempDir())
	for _, name := range []string{"local", "shm"} {
		b.Run(name+"/plain", func(b *testing.B) { compareRecorded(b, name, 200, startPlainAllReduce) })
		b.Run(name+"/named", func(b *testing.B) { compareRecorded(b, name, 20, startNamedAllReduces(1)) })
		b.Run(name+"/fused", func(b *testing.B) { compareRecorded(b, name, 2, startNamedAllReduces(100)) })
	}
}

// startAllReduce returns what is timed on a group, and what ends its use.
type startAllReduce func(b *testing.B, g *collective.Group) (call, stop func() error)

func startPlainAllReduce(_ *testing.B, g *collective.Group) (call, stop func() error) {
	buf := tensor.NewBuffer(tensor.F32, 1)
	return func() error { return g.AllReduce(ctx, buf, buf, collective.Sum) }, func() error { return nil }
}

func startNamedAllReduces(count int) startAllReduce {
	return func(b *testing.B, g *collective.Group) (call, stop func() error) {
		e, err := engine.New(engine.Config{})
		require.NoError(b, err)
		s, err := horovod.New(ctx, e, g, horovod.Config{})
		require.NoError(b, err)
		names, tensors := make([]string, count), make([]*tensor.Tensor, count)
		for i := range names {
			names[i], tensors[i] = fmt.Sprint("gradient ", i), tensor.Wrap([]float32{0})
		}
		call = func() error {
			for i, x := range tensors {
				s.AllReduce(ctx, names[i], x, x, collective.Sum)
			}
			return e.WaitAll(ctx)
		}
		return call, func() error { return errors.Join(s.Close(ctx), e.Close(ctx)) }
	}
}

// groupsOfEach evens out the luck of where a group's memory lies, which is worth as much as the recorder costs. With many more,
// their rings would not stay in the cache, as that of a job's one session does.
const groupsOfEach = 3

func compareRecorded(b *testing.B, backendName string, callsInRun int, start startAllReduce) {
	var ranks sync.WaitGroup
	for _, end := range opened(b, backendName) {
		ranks.Go(func() {
			world := collective.New(end)
			defer func() { assert.NoError(b, world.Close()) }()
			const with, without = 0, 1
			contexts := [...]context.Context{with: ctx, without: flight.WithPrivacy(ctx, flight.Unrecorded)}
			var calls [groupsOfEach][2]func() error
			for i := range 2 * groupsOfEach {
				g, err := world.Duplicate(contexts[i%2])
				require.NoError(b, err)
				call, stop := start(b, g)
				defer func() { assert.NoError(b, stop()) }()
				calls[i/2][i%2] = call
			}

			ratios, fastest := make([]float64, b.N), math.Inf(1)
			for trial := range ratios {
				var took [2]float64
				first := trial / groupsOfEach % 2
				for _, side := range [...]int{first, 1 - first} {
					took[side] = timeCalls(b, calls[trial%groupsOfEach][side], callsInRun)
				}
				ratios[trial], fastest = took[with]/took[without], min(fastest, took[without])
			}
			if world.Rank() == 0 {
				slices.Sort(ratios)
				b.ReportMetric(100*(ratios[b.N/2]-1), "%cost")
				b.ReportMetric(fastest, "ns/op")
			}
		})
	}
	ranks.Wait()
}

// timeCalls returns the nanoseconds of one call. It leaves the first few out, which bring the ranks in step and warm the caches.
func timeCalls(b *testing.B, call func() error, count int) float64 {
	var began time.Time
	for i := -(count + 3) / 4; i < count; i++ {
		if i == 0 {
			began = time.Now()
		}
		if err := call(); err != nil {
			b.Error(err)
		}
	}
	return float64(time.Since(began)) / float64(count)
}
