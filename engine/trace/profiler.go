package trace

import (
	"io"
	"sync"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/sched/devicework"
)

// Config sets a profiler up. The zero value is a good default.
type Config struct {
	// MaxBytes bounds the memory of the recorded ops. Ops that do not fit are counted and dropped.
	// 0 or less means 64 MiB, which holds about 200,000, or with KeepLast 16 MiB, which holds about 130,000.
	MaxBytes int
	// KeepLast drops the oldest ops to make room, so that the profiler can run for as long as a job, and shows how that
	// ends. Start then takes all of MaxBytes, and an op costs some tens of nanoseconds and no allocation.
	// [Trace.KeptLast] says how such a trace differs.
	KeepLast bool
	// Rank numbers the trace's process in the timeline.
	Rank int
}

// recording is what a profiler collects from one Start to the next.
type recording interface {
	// attach has the ops that are pushed until detach is called go to the recording.
	attach() (detach func())
	addSpan(Span)
	trace() *Trace
}

func newRecording(e *engine.Engine, cfg Config) recording {
	if cfg.KeepLast {
		return newLastOps(e, cfg)
	}
	return newFirstOps(e, cfg)
}

// Profiler records the ops that are pushed while it runs, each when it ends, and their work on devices. It costs the
// engine nothing while it is stopped or paused. Its methods are safe for concurrent use.
type Profiler struct {
	engine *engine.Engine

	mu        sync.Mutex
	cfg       Config
	recording recording
	started   bool
	detach    func() // nil while stopped or paused
}

// New returns a profiler of e that is stopped.
func New(e *engine.Engine, cfg Config) *Profiler {
	return &Profiler{engine: e, cfg: cfg, recording: newFirstOps(e, cfg)}
}

// Configure replaces the settings, from the next Start on.
func (p *Profiler) Configure(cfg Config) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cfg = cfg
}

// Start discards what has been recorded, and begins anew.
func (p *Profiler) Start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.observe(false)
	p.recording, p.started = newRecording(p.engine, p.cfg), true
	p.observe(true)
}

// Stop ends the recording, and keeps it. Ops that were pushed before are still added as they end, with their work on
// devices.
func (p *Profiler) Stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.started = false
	p.observe(false)
}

// Pause leaves out the ops that are pushed until Resume.
func (p *Profiler) Pause() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.observe(false)
}

// Resume ends a pause. It does nothing to a profiler that is stopped.
func (p *Profiler) Resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.observe(p.started)
}

func (p *Profiler) observe(on bool) {
	if on && p.detach == nil {
		p.detach = p.attach(p.recording)
	} else if !on && p.detach != nil {
		p.detach()
		p.detach = nil
	}
}

// attach has the engine's ops, and their work on devices, go to r.
func (p *Profiler) attach(r recording) (detach func()) {
	// The log is added first and removed last, so that every op that is observed has it.
	removeLog := devicework.LogsOf(p.engine).Add(func(s devicework.Span) {
		r.addSpan(Span{Name: s.Name, Start: s.Start, End: s.End, Queue: s.Queue})
	})
	stopObserving := r.attach()
	return func() {
		stopObserving()
		removeLog()
	}
}

// AddSpan records a span, unless the profiler is stopped or paused.
func (p *Profiler) AddSpan(s Span) {
	p.mu.Lock()
	r, running := p.recording, p.detach != nil
	p.mu.Unlock()
	if running {
		r.addSpan(s)
	}
}

// Trace returns what has been recorded so far. It works while the engine runs or hangs.
func (p *Profiler) Trace() *Trace {
	p.mu.Lock()
	r := p.recording
	p.mu.Unlock()
	return r.trace()
}

// Dump writes what has been recorded so far as Chrome trace JSON.
func (p *Profiler) Dump(w io.Writer) error { return p.Trace().WriteJSON(w) }
