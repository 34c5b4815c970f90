package engine

import (
	"runtime"
	"time"

	"go.uber.org/zap"

	"github.com/varflow/varflow/engine/internal/watchdog"
)

func (e *Engine) initWatchdog(warning time.Duration) {
	cfg := watchdog.Config{
		Lock:    &e.deps,
		Counts:  func() (pushed, ended uint64) { return e.deps.Pushed(), e.tallies.ended() },
		Warning: warning,
		Stalled: func(length time.Duration) { e.goroutines.Go(func() { e.reportStall(length) }) },
	}
	if e.checked {
		cfg.Quiet = func() { e.goroutines.Go(runtime.GC) } // which finds a done that has been dropped
	}
	e.watchdog.Init(cfg)
}

func (e logSource) OnStall(listener func(reason string)) (stop func()) {
	e.stallListeners.Store(&listener, nil)
	return func() { e.stallListeners.Delete(&listener) }
}

func (e *Engine) reportStall(length time.Duration) {
	s := e.snapshot()
	if len(s.Ops) == 0 {
		return
	}
	const message = "stall: ops are pending and none has ended"
	for listener := range e.stallListeners.Range {
		(*listener.(*func(string)))(message)
	}
	e.log.Warn(message,
		zap.Duration("for", length),
		zap.Int("pending", len(s.Ops)),
		zap.Strings("started", s.Started()),
		zap.Strings("ready", s.Ready()),
		zap.Strings("waiting", s.Waiting()))
}
