package fanout

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/sourcegraph/conc/panics"
)

// Pool is the workers of the op that a context belongs to. The engine gives it as the value of [PoolKey].
type Pool interface {
	// Workers counts them, with the one that runs the op.
	Workers() int
	// Help has one of them call work, as an op with this name. It does not block.
	Help(name string, work func())
}

// PoolKey is the context key of a [Pool].
type PoolKey struct{}

// Workers returns how many parts [Do] can have under way at once. It is 1 unless ctx is an op's.
func Workers(ctx context.Context) int {
	if pool, ok := ctx.Value(PoolKey{}).(Pool); ok {
		return pool.Workers()
	}
	return 1
}

// Do calls part for each number below n, in any order and perhaps at once, and returns when all have returned.
// The helpers appear in traces under name. If a part panics, so does Do.
func Do(ctx context.Context, name string, n int, part func(i int)) {
	var pool Pool
	if n > 1 {
		pool, _ = ctx.Value(PoolKey{}).(Pool)
	}
	if pool == nil || pool.Workers() == 1 {
		for i := range n {
			part(i)
		}
		return
	}

	j := &job{part: part, parts: int64(n)}
	j.unfinished.Add(n)
	for range min(n, pool.Workers()) - 1 {
		pool.Help(name, j.work)
	}
	j.work()
	j.unfinished.Wait()
	j.catcher.Repanic()
}

// RangeLength is how many elements of a tensor make one part. It takes tens of microseconds, which pays for waking a
// worker, and is short enough for a routine in assembly not to hold up the garbage collector.
const RangeLength = 128 << 10

// RangeCount returns how many ranges n elements make.
func RangeCount(n int) int { return (n + RangeLength - 1) / RangeLength }

// Ranges is [Do] for n elements. Range i is the elements from from up to to, and does not depend on the workers.
func Ranges(ctx context.Context, name string, n int, part func(i, from, to int)) {
	Do(ctx, name, RangeCount(n), func(i int) { part(i, i*RangeLength, min((i+1)*RangeLength, n)) })
}

// job is one call of Do.
type job struct {
	part       func(i int)
	parts      int64
	taken      atomic.Int64
	unfinished sync.WaitGroup
	catcher    panics.Catcher
}

func (j *job) work() {
	for i := j.taken.Add(1) - 1; i < j.parts; i = j.taken.Add(1) - 1 {
		j.catcher.Try(func() { j.part(int(i)) })
		j.unfinished.Done()
	}
}
