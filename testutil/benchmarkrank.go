package testutil

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// timedRank is one rank's part in BenchmarkBackend.
type timedRank struct {
	g        *collective.Group
	device   *device.Device // nil if the buffers are on the host
	src, dst tensor.Buffer
}

// openTimedRank gives the plugin the watchdog's time, since a rank may wait for one that has failed to open.
func openTimedRank(ctx context.Context, p *Plugin, job backend.Job) (*timedRank, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(p.Timeout, time.Minute))
	defer cancel()
	end, err := p.Open(ctx, job)
	if err != nil {
		return nil, fmt.Errorf("opening the plugin: %w", err)
	}
	return newTimedRank(p, collective.New(end))
}

// newTimedRank takes g over, also if it fails.
func newTimedRank(p *Plugin, g *collective.Group) (*timedRank, error) {
	if p.OpenDevice == nil {
		return &timedRank{g: g}, nil
	}
	d, err := p.OpenDevice(g.Rank())
	if err != nil {
		err = fmt.Errorf("opening the device: %w", err)
		return nil, errors.Join(err, g.CloseWithError(err))
	}
	return &timedRank{g: g, device: d}, nil
}

// close tells the other ranks the cause, which may be nil.
func (r *timedRank) close(cause error) error {
	err := r.g.CloseWithError(cause)
	if r.device != nil {
		err = errors.Join(err, r.device.Close())
	}
	return err
}

func (r *timedRank) newBuffer(n int) tensor.Buffer {
	if r.device == nil {
		return tensor.NewBuffer(tensor.F32, n)
	}
	return r.device.Zeros(tensor.F32, n).Buffer()
}

// prepare makes the buffers and checks one call, unless it has done so for that size. It returns when all ranks are ready.
func (r *timedRank) prepare(ctx context.Context, bytes int) error {
	if n := bytes / tensor.F32.Size(); r.src.Len() != n {
		r.src, r.dst = r.newBuffer(n), r.newBuffer(n)
		if err := r.checkOneCall(ctx); err != nil {
			return err
		}
	}
	return r.g.Barrier(ctx)
}

func (r *timedRank) checkOneCall(ctx context.Context) error {
	ones := tensor.NewBuffer(tensor.F32, r.src.Len())
	kernel.Fill(ones, 1)
	if err := staging.Copy(ctx, r.src, ones); err != nil {
		return err
	}
	if err := r.repeat(ctx, 1); err != nil {
		return err
	}
	sums, err := staging.ToHost(ctx, r.dst)
	if err != nil {
		return err
	}
	for i, sum := range tensor.Elements[float32](sums) {
		if sum != float32(r.g.Size()) {
			return fmt.Errorf("a wrong sum: element %d of %d is %v, and %d ranks have each given 1", i, sums.Len(), sum, r.g.Size())
		}
	}
	return nil
}

func (r *timedRank) repeat(ctx context.Context, calls int) error {
	for range calls {
		if err := r.g.AllReduce(ctx, r.dst, r.src, collective.Sum); err != nil {
			return err
		}
	}
	return nil
}

// timedRun is one run of a sub-benchmark, on ranks that are processes.
type timedRun struct {
	Bytes, Calls int
	// Procs is the GOMAXPROCS that -cpu asks for, or 0.
	Procs int
}

// timedRunResult has the time of the slowest rank, and the allocations of all.
type timedRunResult struct {
	Elapsed                     time.Duration
	Allocations, AllocatedBytes int64
}

// play is called by all ranks, and gives them the same result.
func (r *timedRank) play(ctx context.Context, request timedRun) (timedRunResult, error) {
	runtime.GOMAXPROCS(request.Procs) // 0 changes nothing.
	runtime.GC()                      // The testing package does the same before a run.
	if err := r.prepare(ctx, request.Bytes); err != nil {
		return timedRunResult{}, err
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	start := time.Now()
	if err := r.repeat(ctx, request.Calls); err != nil {
		return timedRunResult{}, err
	}
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)

	mine := []int64{int64(elapsed), int64(after.Mallocs - before.Mallocs), int64(after.TotalAlloc - before.TotalAlloc)}
	all := make([]int64, len(mine)*r.g.Size())
	if err := r.g.AllGather(ctx, tensor.BufferOf(all), tensor.BufferOf(mine)); err != nil {
		return timedRunResult{}, err
	}
	var result timedRunResult
	for figures := range slices.Chunk(all, len(mine)) {
		result.Elapsed = max(result.Elapsed, time.Duration(figures[0]))
		result.Allocations += figures[1]
		result.AllocatedBytes += figures[2]
	}
	return result, nil
}
