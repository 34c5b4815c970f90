package dep

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// sureWindow is how far back the ancestors of an op reach, wherever in its word the op lies.
const sureWindow = (ancestorWords - 1) * 64

// forRecordings runs check on the plans of random recordings. Many variables, or few writes, make edges that are longer
// than the window of ancestors.
func forRecordings(t *testing.T, check func(t *testing.T, ops []PlanOp, p *Plan)) {
	for seed, shape := range []struct{ ops, vars, writePercent int }{
		{0, 1, 50}, {1, 1, 50}, {40, 3, 30}, {1200, 5, 40}, {1200, 4, 1}, {1500, 100, 30}, {2000, 1000, 60},
	} {
		t.Run(fmt.Sprintf("%d ops on %d variables", shape.ops, shape.vars), func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			vars := make([]Var, shape.vars)
			ops := make([]PlanOp, shape.ops)
			for i := range ops {
				var list []Access
				for range random.IntN(5) {
					mode := Read + Mode(random.IntN(2))
					if random.IntN(100) < shape.writePercent {
						mode = Write + Mode(random.IntN(4))
					}
					list = append(list, NewAccess(&vars[random.IntN(len(vars))], mode))
				}
				ops[i].Accesses = Merge(list)
			}
			check(t, ops, Compile(ops))
		})
	}
}

// conflicts returns, for each position, all earlier ones that use one of its variables, where either of the two writes.
func conflicts(ops []PlanOp) [][]int {
	readers, writers := map[*Var][]int{}, map[*Var][]int{}
	earlier := make([][]int, len(ops))
	for position, op := range ops {
		for _, a := range op.Accesses {
			v := a.Var()
			earlier[position] = append(earlier[position], writers[v]...)
			if a.Mode().Writes() {
				earlier[position] = append(earlier[position], readers[v]...)
				writers[v] = append(writers[v], position)
			} else {
				readers[v] = append(readers[v], position)
			}
		}
	}
	return earlier
}

// predecessors returns, for each position, those from which the plan has an edge to it.
func predecessors(p *Plan) [][]int {
	earlier := make([][]int, len(p.steps))
	for op, from := range p.positions {
		for _, successor := range p.Successors(int32(op)) {
			to := p.Position(successor)
			earlier[to] = append(earlier[to], int(from))
		}
	}
	return earlier
}

// closure returns, for each position, a set with a bit for each that it follows, directly or not.
func closure(earlier [][]int) []big.Int {
	sets := make([]big.Int, len(earlier))
	for position := range sets {
		set := &sets[position]
		for _, from := range earlier[position] {
			set.Or(set, &sets[from]).SetBit(set, from, 1)
		}
	}
	return sets
}

func TestPlanOrdersExactlyWhatConflicts(t *testing.T) {
	forRecordings(t, func(t *testing.T, ops []PlanOp, p *Plan) {
		want, got := closure(conflicts(ops)), closure(predecessors(p))
		for position := range ops {
			require.Zero(t, want[position].Cmp(&got[position]), "the ancestors of position %d", position)
		}
	})
}

func TestPlanLeavesOutImpliedEdges(t *testing.T) {
	forRecordings(t, func(t *testing.T, _ []PlanOp, p *Plan) {
		earlier := predecessors(p)
		follows := closure(earlier)
		for to, direct := range earlier {
			var indirect big.Int
			for _, from := range direct {
				indirect.Or(&indirect, &follows[from])
			}
			for _, from := range direct {
				require.False(t, to-from <= sureWindow && indirect.Bit(from) == 1, "the edge from %d to %d", from, to)
			}
			require.Len(t, slices.Compact(direct), len(direct), "an edge to %d is there twice", to)
		}
	})
}

func TestPlanCanRunInTheOrderOfItsIndices(t *testing.T) {
	forRecordings(t, func(t *testing.T, ops []PlanOp, p *Plan) {
		require.Len(t, p.positions, len(ops))
		for want, got := range slices.Sorted(slices.Values(p.positions)) {
			require.EqualValues(t, want, got, "the positions are a permutation")
		}
		arrived := make([]int32, len(ops))
		var sinks int32
		for op := range int32(len(ops)) {
			require.Equal(t, p.steps[op].predecessors, arrived[op], "op %d is ready when its turn comes", op)
			for _, successor := range p.Successors(op) {
				require.Greater(t, successor, op)
				arrived[successor]++
			}
			if len(p.Successors(op)) == 0 {
				sinks++
			}
		}
		require.Equal(t, sinks, p.sinks)
	})
}

// untilWritten returns, for each op, its accesses to the variables that no op before it has written.
func untilWritten(ops []PlanOp) [][]Access {
	written := map[*Var]bool{}
	lists := make([][]Access, len(ops))
	for i, op := range ops {
		for _, a := range op.Accesses {
			if !written[a.Var()] {
				lists[i] = append(lists[i], a)
				written[a.Var()] = a.Mode().Writes()
			}
		}
	}
	return lists
}

func TestEntriesComeUpToTheFirstWriteAndExitsFromTheLast(t *testing.T) {
	forRecordings(t, func(t *testing.T, ops []PlanOp, p *Plan) {
		var want, got []entry // with positions in place of indices
		for position, list := range untilWritten(ops) {
			if len(list) > 0 || len(ops[position].Accesses) == 0 {
				want = append(want, entry{int32(position), list})
			}
		}
		for _, e := range p.entries {
			got = append(got, entry{p.Position(e.op), e.accesses})
		}
		require.Equal(t, want, got)

		// The exits are the entries of the recording in reverse, but for the ops that have no variable.
		slices.Reverse(ops)
		fromTheEnd := untilWritten(ops)
		slices.Reverse(fromTheEnd)
		for op, position := range p.positions {
			require.Equal(t, len(fromTheEnd[position]) > 0, p.IsExit(int32(op)), "position %d", position)
		}
	})
}
