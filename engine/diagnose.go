package engine

import (
	"fmt"
	"slices"
	"strings"

	"github.com/varflow/varflow/engine/internal/snapshot"
)

const (
	// cheapSnapshot is the number of ops up to which a snapshot is too cheap to ration.
	cheapSnapshot = keptTasks
	// nearestNamed is how many ops a wait names if it gets no snapshot.
	nearestNamed = 3
)

// gaveUp returns the error of a wait for g that ends for the given reason.
func (e *Engine) gaveUp(reason error, g snapshot.Goal) error {
	e.deps.Lock()
	pending := e.deps.Pushed() - e.tallies.ended()
	cheap := pending <= cheapSnapshot && e.deps.WalksAtMost(cheapSnapshot)
	e.deps.Unlock()

	var holders []string
	find := func() { holders = e.snapshot().Holders(g) }
	if cheap {
		find()
	} else if !e.snapshots.Try(find) {
		holders = e.nearest(g)
		if len(holders) == 0 && pending > 0 {
			holders = []string{fmt.Sprintf("some of %d pending ops", pending)}
		}
	}
	if len(holders) == 0 {
		return fmt.Errorf("wait gave up: %w", reason)
	}
	return fmt.Errorf("wait gave up: %w; held up by %s", reason, strings.Join(holders, ", "))
}

// nearest describes the first pending ops that g itself waits for. It costs no more for a large engine than a small one.
func (e *Engine) nearest(g snapshot.Goal) (names []string) {
	for _, o := range e.copyNearest(g) {
		names = append(names, o.String())
	}
	return slices.Compact(names)
}

func (e *Engine) copyNearest(g snapshot.Goal) (nearest []snapshot.Op) {
	e.deps.Lock()
	defer e.deps.Unlock()
	awaited := g.Writers
	if g.Scope != nil {
		awaited = g.Scope.Sample()
	}
	if do := e.deps.Pending(g.Turn); do != nil { // Its caller is this goroutine, so it cannot end meanwhile.
		awaited = nil
		for _, a := range taskOf(do).op.accesses() {
			if writer := a.Var().Writer(); writer.Seq < g.Turn.Seq {
				awaited = append(awaited, writer)
			}
		}
	}
	for i := 0; i < len(awaited) && len(nearest) < nearestNamed; i++ {
		if n := e.deps.Pending(awaited[i]); n != nil {
			o := taskOf(n).op
			nearest = append(nearest, snapshot.Op{Name: o.name, Site: o.site()})
		}
	}
	return nearest
}
