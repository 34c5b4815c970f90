package deadlock

import (
	"slices"

	"github.com/varflow/varflow/engine/internal/goroutine"
	"github.com/varflow/varflow/engine/internal/scopes"
	"github.com/varflow/varflow/engine/internal/snapshot"
)

// onCycles returns the waits that hold themselves up. Its time is linear in the ops, the waits and their edges.
func onCycles(s *snapshot.Snapshot, waits []candidate) (found []candidate) {
	b := newBuilder(s, len(waits))
	b.addOps()
	for i := range waits {
		b.addWait(len(s.Ops)+i, &waits[i].Wait)
	}
	cyclic := b.graph.cyclic()
	for i := range waits {
		if cyclic[len(s.Ops)+i] {
			found = append(found, waits[i])
		}
	}
	return found
}

// builder makes the graph of what holds up what. Its vertices are the ops, then the waits, then one for all ops together,
// and then the scopes.
type builder struct {
	*snapshot.Snapshot
	graph  graph
	all    int
	scopes map[*scopes.Scope]int
	dos    map[goroutine.ID][]int
}

func newBuilder(s *snapshot.Snapshot, waits int) *builder {
	all := len(s.Ops) + waits
	return &builder{
		Snapshot: s, graph: make(graph, all+1), all: all,
		scopes: map[*scopes.Scope]int{}, dos: map[goroutine.ID][]int{},
	}
}

func (b *builder) addOps() {
	for i := range b.Ops {
		op := &b.Ops[i]
		b.graph.add(i, b.all)
		for _, seq := range op.Successors {
			if successor, ok := b.Find(seq); ok {
				b.graph.add(i, successor)
			}
		}
		if op.Scope != nil {
			b.addScoped(i, op.Scope)
		}
		if op.Caller != 0 {
			b.dos[op.Caller] = append(b.dos[op.Caller], i)
		}
	}
}

// addScoped says that vertex holds s up, and that s holds up the scopes around it.
func (b *builder) addScoped(vertex int, s *scopes.Scope) {
	for ; s != nil; s = s.Parent() {
		scope, known := b.scopes[s]
		if !known {
			scope = len(b.graph)
			b.scopes[s] = scope
			b.graph = append(b.graph, nil)
		}
		b.graph.add(vertex, scope)
		if known {
			return
		}
		vertex = scope
	}
}

func (b *builder) addWait(vertex int, w *Wait) {
	for _, do := range b.dos[w.Goroutine] {
		b.graph.add(vertex, do)
	}
	if op, ok := b.Find(w.WorkerOp); ok {
		b.graph.add(vertex, op)
	}

	if w.Goal.All {
		b.graph.add(b.all, vertex)
	}
	if scope, ok := b.scopes[w.Goal.Scope]; ok {
		b.graph.add(scope, vertex)
	}
	for _, h := range append(w.Goal.Writers, w.Goal.Turn) {
		if op, ok := b.Find(h.Seq); ok {
			b.graph.add(op, vertex)
		}
	}
}

// graph lists, for each vertex, those that it holds up. No vertex holds itself up directly.
type graph [][]int

func (g graph) add(from, to int) { g[from] = append(g[from], to) }

// cyclic marks the vertices that are on a cycle, which are those whose strongly connected component has others.
// This is Kosaraju's algorithm.
func (g graph) cyclic() []bool {
	var finished []int
	visited := make([]bool, len(g))
	for v := range g {
		finished = g.search(v, visited, finished)
	}

	reversed := make(graph, len(g))
	for from, targets := range g {
		for _, to := range targets {
			reversed.add(to, from)
		}
	}
	cyclic := make([]bool, len(g))
	clear(visited)
	var component []int
	for _, v := range slices.Backward(finished) {
		component = reversed.search(v, visited, component[:0])
		for _, member := range component {
			cyclic[member] = len(component) > 1
		}
	}
	return cyclic
}

// search visits what start reaches, depth first, and appends each vertex to finished as it is done with it.
// It keeps its own stack, because a chain of ops may be millions long.
func (g graph) search(start int, visited []bool, finished []int) []int {
	if visited[start] {
		return finished
	}
	visited[start] = true
	type frame struct{ vertex, edge int }
	stack := []frame{{vertex: start}}
	for len(stack) > 0 {
		top := &stack[len(stack)-1]
		if top.edge == len(g[top.vertex]) {
			finished = append(finished, top.vertex)
			stack = stack[:len(stack)-1]
			continue
		}
		next := g[top.vertex][top.edge]
		top.edge++
		if !visited[next] {
			visited[next] = true
			stack = append(stack, frame{vertex: next})
		}
	}
	return finished
}
