package benchmarks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// modelState is the tensors that a benchmark saves or loads.
type modelState struct {
	byName  map[string]*tensor.Tensor
	inOrder []*tensor.Tensor
	bytes   int
}

// eachState runs a benchmark on states of several sizes. The largest is ten times the usual one.
func eachState(b *testing.B, run func(b *testing.B, s modelState)) {
	for _, size := range []struct{ tensors, each int }{{64, 4 << 20}, {640, 4 << 20}, {4096, 64 << 10}, {40960, 4 << 10}} {
		b.Run(fmt.Sprintf("%dx%dKiB", size.tensors, size.each>>10), func(b *testing.B) {
			s := modelState{byName: map[string]*tensor.Tensor{}, bytes: size.tensors * size.each}
			noise := tensortest.Noise(1, tensor.F32, size.each/4)
			for i := range size.tensors {
				t := tensor.New[float32](size.each / 4)
				copy(t.Buffer().Bytes(), noise.Buffer().Bytes())
				s.byName[fmt.Sprintf("layers.%d.weight", i)] = t
				s.inOrder = append(s.inOrder, t)
			}
			run(b, s)
		})
	}
}

func timed(b *testing.B, work func() error) time.Duration {
	runtime.GC()
	start := time.Now()
	err := work()
	elapsed := time.Since(start)
	require.NoError(b, err)
	return elapsed
}

// reportRatio runs both sides in turn, after a round to warm up, and reports their medians and the ratio of those.
func reportRatio(b *testing.B, ours, peer func() time.Duration) {
	ours()
	peer()
	var ourTimes, peerTimes []time.Duration
	for b.Loop() {
		ourTimes, peerTimes = append(ourTimes, ours()), append(peerTimes, peer())
	}
	milliseconds := func(times []time.Duration) float64 {
		slices.Sort(times)
		return times[len(times)/2].Seconds() * 1000
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(milliseconds(ourTimes), "ms")
	b.ReportMetric(milliseconds(peerTimes), "peer-ms")
	b.ReportMetric(milliseconds(ourTimes)/milliseconds(peerTimes), "x-peer")
}

// allocated returns the bytes that work allocates, with nothing left in a pool. No peak can be higher.
func allocated(b *testing.B, work func() error) float64 {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&before)
	require.NoError(b, work())
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc - before.TotalAlloc)
}

func (s modelState) save(b *testing.B) string {
	path, err := modelstore.Save(b.TempDir(), &modelstore.Checkpoint{Tensors: s.byName}, 0)
	require.NoError(b, err)
	return path
}

// writePlainly writes the same bytes with one call, and syncs them.
func writePlainly(path string, data []byte) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Sync(), f.Close())
}

// The peer removes its oldest file, as Save does, but does not read back the one that it keeps.
func BenchmarkCheckpointSave(b *testing.B) {
	eachState(b, func(b *testing.B, s modelState) {
		data, err := os.ReadFile(s.save(b))
		require.NoError(b, err)
		dir, iteration := b.TempDir(), 0
		plain := func(iteration int) string { return filepath.Join(dir, fmt.Sprint("plain", iteration)) }
		reportRatio(b, func() time.Duration {
			iteration++
			return timed(b, func() error {
				_, err := modelstore.Save(dir, &modelstore.Checkpoint{Iteration: iteration, Tensors: s.byName}, 2)
				return err
			})
		}, func() time.Duration {
			return timed(b, func() error {
				return errors.Join(writePlainly(plain(iteration), data), os.RemoveAll(plain(iteration-2)))
			})
		})
	})
}

// The peer is os.ReadFile, which allocates too. Both get their memory from the system, as a program that is starting does.
func BenchmarkCheckpointLoad(b *testing.B) {
	eachState(b, func(b *testing.B, s modelState) {
		path := s.save(b)
		load := func() error {
			_, err := modelstore.Load(path)
			return err
		}
		reportRatio(b, func() time.Duration {
			debug.FreeOSMemory()
			return timed(b, load)
		}, func() time.Duration {
			debug.FreeOSMemory()
			return timed(b, func() error {
				_, err := os.ReadFile(path)
				return err
			})
		})
		info, err := os.Stat(path)
		require.NoError(b, err)
		b.ReportMetric(allocated(b, load)/float64(info.Size()), "x-file-size")
	})
}

// The peer reads the file once, with one call, into memory that is there already.
func BenchmarkCheckpointLoadInto(b *testing.B) { benchmarkLoadInto(b, func(string) {}) }

// benchmarkLoadInto calls prepare before each reading of the file.
func benchmarkLoadInto(b *testing.B, prepare func(path string)) {
	eachState(b, func(b *testing.B, s modelState) {
		ctx, e, path := b.Context(), checkpointEngine(b), s.save(b)
		load := func() error { return e.Wait(ctx, modelstore.LoadInto(ctx, e, path, s.byName)) }
		room, err := os.ReadFile(path)
		require.NoError(b, err)
		reportRatio(b, func() time.Duration {
			prepare(path)
			return timed(b, load)
		}, func() time.Duration {
			prepare(path)
			return timed(b, func() error {
				f, err := os.Open(path)
				if err != nil {
					return err
				}
				_, err = io.ReadFull(f, room)
				return errors.Join(err, f.Close())
			})
		})
		b.ReportMetric(allocated(b, load)/(1<<20), "MiB-more")
	})
}

// This is the time from the call of Save until an op may write a tensor. The peer copies the tensors on one goroutine,
// into memory that is there already.
func BenchmarkCheckpointHoldsTraining(b *testing.B) {
	eachState(b, func(b *testing.B, s modelState) {
		ctx, e := b.Context(), checkpointEngine(b)
		folder, err := modelstore.NewFolder(ctx, e, b.TempDir(), modelstore.FolderConfig{})
		require.NoError(b, err)
		require.NoError(b, folder.Reserve(s.byName))
		room := make([]byte, s.bytes)
		reportRatio(b, func() time.Duration {
			defer func() { require.NoError(b, folder.Wait(ctx)) }()
			return timed(b, func() error {
				folder.Save(ctx, &modelstore.Checkpoint{Tensors: s.byName})
				return e.Do(ctx, func(context.Context) error { return nil }, vars.Write(s.inOrder[0]))
			})
		}, func() time.Duration {
			return timed(b, func() error {
				rest := room
				for _, t := range s.inOrder {
					rest = rest[copy(rest, t.Buffer().Bytes()):]
				}
				return nil
			})
		})
	})
}

// Its B/op is all that the refusal of 8 GiB allocates. For a limit of 1 GiB, add -exec "prlimit --data=1073741824".
func BenchmarkCheckpointRefusesJunk(b *testing.B) {
	path := filepath.Join(b.TempDir(), "model.safetensors")
	require.NoError(b, os.WriteFile(path, tensortest.Noise(1, tensor.U8, 4096).Buffer().Bytes(), 0o600))
	require.NoError(b, os.Truncate(path, 8<<30))
	b.ReportAllocs()
	for b.Loop() {
		if _, err := modelstore.Load(path); err == nil {
			b.Fatal("the junk has loaded")
		}
	}
}

func checkpointEngine(b *testing.B) *engine.Engine {
	e, err := engine.New(engine.Config{})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, e.Close(context.Background())) })
	return e
}
