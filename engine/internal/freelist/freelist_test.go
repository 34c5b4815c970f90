package freelist_test

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine/internal/freelist"
)

// takeAll returns the values of the objects in shared.
func takeAll(taker *freelist.Local[int], shared *freelist.Shared[int]) (values []int) {
	for taker.Refill(shared) {
		for item := taker.Take(); item != nil; item = taker.Take() {
			values = append(values, *item)
		}
	}
	return values
}

func TestEachObjectReachesTheTakerOnce(t *testing.T) {
	var shared freelist.Shared[int]
	want := make([]int, 3*(20*freelist.BundleSize+5))
	for i := range want {
		want[i] = i
	}
	var givers sync.WaitGroup
	for share := range slices.Chunk(want, len(want)/3) {
		givers.Go(func() {
			var giver freelist.Local[int]
			for i := range share {
				giver.Put(&share[i], &shared)
				runtime.Gosched() // so that the taker hands back empty bundles meanwhile
			}
			giver.Drop(&shared)
		})
	}
	var taker freelist.Local[int]
	var got []int
	for len(got) < len(want)/2 {
		got = append(got, takeAll(&taker, &shared)...)
		runtime.Gosched()
	}
	givers.Wait()
	got = append(got, takeAll(&taker, &shared)...)
	slices.Sort(got)
	require.Equal(t, want, got)
}

func TestTakeFollowsFillAndPeekLooksAhead(t *testing.T) {
	var l freelist.Local[int]
	items := make([]int, 3)
	l.Fill(items)
	require.Same(t, &items[0], l.Take())
	require.Same(t, &items[2], l.Peek(2))
	require.Nil(t, l.Peek(3))
	require.Same(t, &items[1], l.Take())
	require.Same(t, &items[2], l.Take())
	require.Nil(t, l.Take())
}

func TestKeepLetsGoOfAllOtherObjects(t *testing.T) {
	type object struct {
		kept bool
		_    *object // the allocator packs small objects with no pointer together, and frees them together
	}
	var shared freelist.Shared[object]
	var giver, taker freelist.Local[object]
	isKept := func(i int) bool { return i >= 2*freelist.BundleSize && i%2 == 0 }
	var objects []weak.Pointer[object]
	for i := range 5*freelist.BundleSize + 7 {
		o := &object{kept: isKept(i)}
		objects = append(objects, weak.Make(o))
		giver.Put(o, &shared)
		// The first two bundles are emptied, but still point at what they have held.
		if i < 2*freelist.BundleSize && taker.Refill(&shared) {
			for range freelist.BundleSize {
				taker.Take()
			}
		}
	}
	giver.Drop(&shared)
	taker.Drop(&shared)
	shared.Keep(func(o *object) bool { return o.kept })

	runtime.GC()
	for i, o := range objects {
		require.Equal(t, isKept(i), o.Value() != nil, "object %d", i)
	}
	runtime.KeepAlive(&shared)
	runtime.KeepAlive(&giver)
	runtime.KeepAlive(&taker)
}
