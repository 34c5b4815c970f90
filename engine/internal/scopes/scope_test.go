package scopes

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine/internal/wake"
	"github.com/varflow/varflow/internal/sched/dep"
)

// forTrees runs check on random trees, whose roots come first. Each scope's parent is one of the few made just before it,
// and the fewer those are, the deeper is the tree.
func forTrees(t *testing.T, check func(t *testing.T, random *rand.Rand, tree []*Scope)) {
	const size = 8 * maxListed
	for _, parents := range []int{1, 3, size} {
		t.Run(fmt.Sprintf("%d possible parents", parents), func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(parents), 0))
			tree := []*Scope{New(nil)}
			for n := 1; n < size; n++ {
				tree = append(tree, New(tree[n-1-random.IntN(min(parents, n))]))
			}
			check(t, random, tree)
		})
	}
}

// outwards returns s and the scopes around it.
func outwards(s *Scope) (path []*Scope) {
	for ; s != nil; s = s.Parent() {
		path = append(path, s)
	}
	return path
}

func TestContainsMatchesAWalkToTheRoot(t *testing.T) {
	forTrees(t, func(t *testing.T, _ *rand.Rand, tree []*Scope) {
		for _, inner := range append(tree, nil, New(New(nil))) {
			path := outwards(inner)
			for _, outer := range tree {
				require.Equal(t, slices.Contains(path, outer), outer.Contains(inner))
			}
		}
	})
}

func TestScopesMatchACountInEveryOuterScope(t *testing.T) {
	forTrees(t, func(t *testing.T, random *rand.Rand, tree []*Scope) {
		var g dep.Graph
		var pending []*Scope
		counts := map[*Scope]int{}
		untaken := map[*Scope][]*dep.Failure{}
		takeFailures := func(s *Scope) {
			require.True(t, slices.Equal(untaken[s], s.TakeFailures().Kept), "each failure arrives once")
			untaken[s] = nil
		}

		// The tree is mostly idle at some times, and at others has more ops than its list has room for.
		for step := range uint64(3000) {
			s := tree[random.IntN(len(tree))]
			switch wanted := []int{2, 4 * maxListed}[step/100%2]; {
			case random.IntN(2*wanted) >= len(pending):
				s.Enter(&g, dep.Handle{})
				pending = append(pending, s)
				for _, outer := range outwards(s) {
					counts[outer]++
				}
			default:
				i := random.IntN(len(pending))
				s = pending[i]
				pending = slices.Delete(pending, i, i+1)
				var failed []*dep.Failure
				if random.IntN(20) == 0 {
					failed = append(failed, g.NewFailure(step, assert.AnError))
					s.Note(failed[0])
				}
				s.Leave()
				for _, outer := range outwards(s) {
					counts[outer]--
					untaken[outer] = append(untaken[outer], failed...)
				}
			}

			for _, s := range tree {
				switch blocker := s.Blocker(); {
				case (blocker != nil) != (counts[s] > 0):
					t.Fatalf("step %d: a scope with %d ops has the blocker %p", step, counts[s], blocker)
				case blocker == nil && random.IntN(20) == 0:
					takeFailures(s)
				}
			}
		}

		for _, s := range pending {
			s.Leave()
		}
		for _, s := range tree {
			takeFailures(s)
		}
	})
}

func TestLoneOpsInDeepScopesLeaveTheRootAlone(t *testing.T) {
	root := New(nil)
	var g dep.Graph
	for range maxListed {
		deep := root
		for range longestWalk {
			deep = New(deep)
		}
		deep.Enter(&g, dep.Handle{})
		defer deep.Leave()
	}
	require.False(t, root.Busy())
	require.NotNil(t, root.Blocker())
	require.Len(t, root.Sample(), 1)
}

// awaitIdle waits as the engine does.
func awaitIdle(s *Scope) {
	sleeper := wake.NewSleeper()
	for blocker := s.Blocker(); blocker != nil; blocker = s.Blocker() {
		blocker.Idle.Add(&sleeper)
		if blocker.Busy() {
			<-sleeper.C
		}
		blocker.Idle.Remove(&sleeper)
	}
}

func TestAWaitEndsAndFindsTheFailuresOfTheOpsBeforeIt(t *testing.T) {
	forTrees(t, func(t *testing.T, random *rand.Rand, tree []*Scope) {
		var g dep.Graph
		for round := range uint64(200) {
			var goroutines sync.WaitGroup
			// Only one goroutine takes the failures of a scope, so that it must find them all.
			awaited := map[*Scope]bool{}
			const most = 3 * maxListed
			for op := range 1 + round%most {
				s := tree[random.IntN(len(tree))]
				failure := g.NewFailure(most*round+op, assert.AnError)
				s.Enter(&g, dep.Handle{})
				goroutines.Go(func() {
					s.Note(failure)
					s.Leave()
				})

				path := outwards(s)
				if outer := path[random.IntN(len(path))]; !awaited[outer] {
					awaited[outer] = true
					goroutines.Go(func() {
						awaitIdle(outer)
						assert.True(t, slices.Contains(outer.TakeFailures().Kept, failure))
					})
				}
			}
			goroutines.Wait()

			// A scope keeps only so many failures, so each round starts with none.
			awaitIdle(tree[0])
			for _, s := range tree {
				require.Nil(t, s.Blocker())
				s.TakeFailures()
			}
		}
	})
}
