package runq_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/base/runq"
)

func TestRingKeepsOrderAsItGrows(t *testing.T) {
	var r runq.Ring[int]
	require.Nil(t, r.Pop())
	require.Empty(t, r.Snapshot())
	items := make([]int, 5000)
	popped := 0
	for i := range items {
		if r.Push(&items[i]); i%3 == 0 {
			require.Same(t, &items[popped], r.Pop())
			popped++
		}
	}
	require.Equal(t, len(items)-popped, r.Len())
	for i, x := range r.Snapshot() {
		require.Same(t, &items[popped+i], x)
	}
}

func TestRingShowsStagedItemsOnlyOncePublished(t *testing.T) {
	var r runq.Ring[int]
	// The sizes make the ring grow while it holds staged items, shrink when it is trimmed, and grow again.
	for _, size := range []int{3, 10_000, 300} {
		items := make([]int, size)
		for i := range items {
			r.Stage(&items[i])
		}
		require.Zero(t, r.Len())
		require.Nil(t, r.Pop())
		r.Trim() // the ring is not empty, although it looks so to consumers
		r.Publish()
		require.Equal(t, size, r.Len())
		for i := range items {
			require.Same(t, &items[i], r.Pop())
		}
		r.Trim()
	}
}

func TestATrimmedRingKeepsNoItemAlive(t *testing.T) {
	for _, size := range []int{1, 10_000} {
		var r runq.Ring[[64]byte]
		for range size {
			r.Push(new([64]byte))
		}
		first := weak.Make(r.Pop())
		r.Take(make([]*[64]byte, size), 1)
		r.Trim()
		runtime.GC()
		require.Nil(t, first.Value())
		runtime.KeepAlive(&r)
	}
}

func TestRingGivesEachItemToOneConsumer(t *testing.T) {
	var r runq.Ring[atomic.Int32]
	items := make([]atomic.Int32, 200_000)
	var left atomic.Int64
	left.Store(int64(len(items)))
	var consumers sync.WaitGroup
	for size := 1; size < 30; size += 8 {
		consumers.Go(func() {
			taken := make([]*atomic.Int32, size)
			for left.Load() > 0 {
				n := r.Take(taken, 2)
				for _, x := range taken[:n] {
					x.Add(1)
				}
				if x := r.Pop(); x != nil {
					x.Add(1)
					n++
				}
				left.Add(int64(-n))
				runtime.Gosched()
			}
		})
	}
	for i := range items {
		r.Push(&items[i])
		if i%1000 == 0 {
			runtime.Gosched() // Trim does nothing unless the consumers catch up
			r.Trim()
		}
	}
	consumers.Wait()
	for i := range items {
		require.EqualValues(t, 1, items[i].Load(), "item %d", i)
	}
}

func TestHeapMatchesAStableSort(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	priorities := []int64{runq.Lowest, -2, 0, 1, 7, math.MaxInt64}
	var h runq.Heap[int64]
	var want []*int64
	for range 5000 {
		p := priorities[random.IntN(len(priorities))]
		switch {
		case random.IntN(5) < 2:
			h.Push(&p, p)
			want = append(want, &p)
			slices.SortStableFunc(want, func(a, b *int64) int { return cmp.Compare(*b, *a) })
		case len(want) > 0 && *want[0] >= p:
			require.Equal(t, *want[0], h.Top())
			require.Same(t, want[0], h.Pop(p))
			want = want[1:]
		default:
			require.Nil(t, h.Pop(p))
		}
		require.Equal(t, len(want) == 0, h.Empty())
	}
}
