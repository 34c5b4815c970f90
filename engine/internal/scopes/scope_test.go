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
	"github.com/varflow/varflow/internal/dep"
)

// forTrees runs check on random trees, whose roots come first. Each scope's parent is one of the few made just before it,
// and the fewer those are, the deeper is the tree.
func forTrees(t *testing.T, check func(t *testing.T, random *rand.Rand, tree []*Scope)) {
	const size = 6 * longWalk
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
		var pending, awaited []*Scope
		counts := map[*Scope]int{}
		untaken := map[*Scope][]*dep.Failure{}
		takeFailures := func(s *Scope) {
			require.True(t, slices.Equal(untaken[s], s.TakeFailures().Kept), "each failure arrives once")
			untaken[s] = nil
		}

		// Few ops and waits are under way at a time, since only a tree that is mostly idle has a use for its pin.
		for step := range uint64(3000) {
			s := tree[random.IntN(len(tree))]
			switch choice := random.IntN(10); {
			case choice < 3:
				s.Enter(&g, dep.Handle{})
				pending = append(pending, s)
				for _, outer := range outwards(s) {
					counts[outer]++
				}
			case choice < 7 && len(pending) > 0:
				i := random.IntN(len(pending))
				s = pending[i]
				pending = slices.Delete(pending, i, i+1)
				var failed []*dep.Failure
				if random.IntN(10) == 0 {
					failed = append(failed, g.NewFailure(step, assert.AnError))
					s.Note(failed[0])
				}
				s.Leave()
				for _, outer := range outwards(s) {
					counts[outer]--
					untaken[outer] = append(untaken[outer], failed...)
				}
			case choice == 7:
				s.BeginWait()
				awaited = append(awaited, s)
			case choice > 7 && len(awaited) > 0:
				awaited[0].EndWait()
				awaited = awaited[1:]
			}

			for _, s := range tree {
				switch {
				case s.Busy() && counts[s] == 0 && slices.Contains(awaited, s):
					t.Fatalf("step %d: an awaited scope is busy with no op", step)
				case !s.Busy() && counts[s] > 0:
					t.Fatalf("step %d: a scope with an op is idle", step)
				case !s.Busy() && random.IntN(20) == 0:
					takeFailures(s)
				}
			}
		}

		for _, s := range pending {
			s.Leave()
		}
		tree[0].BeginWait()
		for _, s := range tree {
			takeFailures(s)
		}
	})
}

func TestALoneOpInADeepScopeLeavesTheRootAlone(t *testing.T) {
	root := New(nil)
	deep := root
	for range 2 * longWalk {
		deep = New(deep)
	}
	root.BeginWait()
	root.EndWait()
	var g dep.Graph
	for range 5 {
		deep.Enter(&g, dep.Handle{})
		deep.Leave()
	}
	require.Len(t, root.Sample(), 1, "only the first op walks to the root")
}

// awaitIdle waits as the engine does.
func awaitIdle(s *Scope) {
	s.BeginWait()
	defer s.EndWait()
	sleeper := wake.NewSleeper()
	for s.Busy() {
		s.Idle.Add(&sleeper)
		if s.Busy() {
			<-sleeper.C
		}
		s.Idle.Remove(&sleeper)
	}
}

func TestAWaitEndsAndFindsTheFailuresOfTheOpsBeforeIt(t *testing.T) {
	forTrees(t, func(t *testing.T, random *rand.Rand, tree []*Scope) {
		var g dep.Graph
		for round := range uint64(200) {
			var goroutines sync.WaitGroup
			// Only one goroutine takes the failures of a scope, so that it must find them all.
			awaited := map[*Scope]bool{}
			for op := range uint64(3) {
				s := tree[random.IntN(len(tree))]
				failure := g.NewFailure(3*round+op, assert.AnError)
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
				require.False(t, s.Busy())
				s.TakeFailures()
			}
		}
	})
}
