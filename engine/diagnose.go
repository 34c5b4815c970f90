package engine

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/varflow/varflow/engine/internal/snapshot"
	"github.com/varflow/varflow/engine/internal/watchdog"
)

const (
	// cheapSnapshot is the number of ops up to which a snapshot is too cheap to ration.
	cheapSnapshot = keptTasks
	// nearestNamed is how many ops a wait names if it gets no snapshot.
	nearestNamed = 3
)

// gaveUp returns the error of a wait for g that ends for the given reason.
func (e *Engine) gaveUp(reason error, g snapshot.Goal) error {
	e.graph.Lock()
	pending := e.graph.Pushed() - e.tallies.ended()
	cheap := pending <= cheapSnapshot && e.graph.Slots() <= cheapSnapshot
	e.graph.Unlock()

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
	e.graph.Lock()
	defer e.graph.Unlock()
	awaited := g.Writers
	if g.Scope != nil {
		awaited = g.Scope.Sample()
	}
	if do := e.graph.Pending(g.Turn); do != nil { // Its caller is this goroutine, so it cannot end meanwhile.
		awaited = nil
		for _, a := range taskOf(do).op.accesses() {
			if writer := a.Var().Writer(); writer.Seq < g.Turn.Seq {
				awaited = append(awaited, writer)
			}
		}
	}
	for i := 0; i < len(awaited) && len(names) < nearestNamed; i++ {
		if n := e.graph.Pending(awaited[i]); n != nil {
			o := taskOf(n).op
			names = append(names, (&snapshot.Op{Name: o.name, Site: o.site()}).String())
		}
	}
	return slices.Compact(names)
}

func (e *Engine) initWatchdog(warning time.Duration) {
	cfg := watchdog.Config{
		Lock:    &e.graph,
		Counts:  func() (pushed, ended uint64) { return e.graph.Pushed(), e.tallies.ended() },
		Warning: warning,
		Stalled: func(length time.Duration) { e.goroutines.Go(func() { e.reportStall(length) }) },
	}
	if e.checked {
		cfg.Quiet = func() { e.goroutines.Go(runtime.GC) } // which finds a done that has been dropped
	}
	e.watchdog.Init(cfg)
}

func (e *Engine) reportStall(length time.Duration) {
	s := e.snapshot()
	if len(s.Ops) == 0 {
		return
	}
	e.log.Warn("stall: ops are pending and none has ended",
		zap.Duration("for", length),
		zap.Int("pending", len(s.Ops)),
		zap.Strings("started", s.Started()),
		zap.Strings("ready", s.Ready()),
		zap.Strings("waiting", s.Waiting()))
}

func describeRunning(s *snapshot.Snapshot) string {
	if running := s.Started(); len(running) > 0 {
		return "still running: " + strings.Join(running, ", ")
	}
	return "no op is running"
}
