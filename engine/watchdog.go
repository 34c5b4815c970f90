package engine

import (
	"math/bits"
	"runtime"
	"time"

	"go.uber.org/zap"
)

// watchdog notices that ops are pending and none ends. It compares counts on a timer, so ops read no clock, and the
// timer runs only while ops are pending. Its fields are under the push lock.
type watchdog struct {
	engine  *Engine
	warning time.Duration // negative: never
	period  time.Duration

	armed   bool // or never to be
	stopped bool
	timer   *time.Timer
	ended   uint64
	quiet   uint          // ticks since an op ended
	warnAt  time.Duration // the length of a stall at which to speak next
}

const (
	// ticksPerWarning makes a report at most a quarter late.
	ticksPerWarning = 4
	shortestPeriod  = time.Millisecond
	// checkedPeriod is how soon checked mode first looks for a dropped done.
	checkedPeriod = 50 * time.Millisecond
	// collectEvery is the longest run of quiet ticks between those looks, each of which is a garbage collection.
	collectEvery = 64
)

func (d *watchdog) init(e *Engine, warning time.Duration) {
	d.engine, d.warning = e, warning
	d.period = max(warning/ticksPerWarning, shortestPeriod)
	if e.checked && (warning < 0 || d.period > checkedPeriod) {
		d.period = checkedPeriod
	}
	d.armed = warning < 0 && !e.checked
}

func (d *watchdog) arm() {
	d.armed = true
	d.ended, d.quiet, d.warnAt = d.engine.ended(), 0, d.warning
	if d.timer == nil {
		d.timer = time.AfterFunc(d.period, d.tick)
	} else {
		d.timer.Reset(d.period)
	}
}

func (d *watchdog) stop() {
	d.armed, d.stopped = true, true
	if d.timer != nil {
		d.timer.Stop()
	}
}

func (d *watchdog) tick() {
	e := d.engine
	e.graph.Lock()
	defer e.graph.Unlock()
	if d.stopped {
		return
	}
	ended := e.ended()
	if ended == e.graph.Pushed() {
		d.armed = false
		return
	}
	d.timer.Reset(d.period)
	if ended != d.ended {
		d.ended, d.quiet, d.warnAt = ended, 0, d.warning
		return
	}

	d.quiet++
	if e.checked && (bits.OnesCount(d.quiet) == 1 || d.quiet%collectEvery == 0) {
		e.crew.spawn(runtime.GC)
	}
	if stalled := time.Duration(d.quiet) * d.period; d.warning >= 0 && stalled >= d.warnAt {
		d.warnAt = 2 * stalled
		e.crew.spawn(func() { e.reportStall(stalled) })
	}
}

func (e *Engine) reportStall(stalled time.Duration) {
	s := e.snapshot()
	if len(s.ops) == 0 {
		return
	}
	e.log.Warn("stall: ops are pending and none has ended",
		zap.Duration("for", stalled),
		zap.Int("pending", len(s.ops)),
		zap.Strings("started", s.list(func(i int) bool { return s.ops[i].started() }, s.describeState)),
		zap.Strings("ready", s.list(func(i int) bool { return s.ops[i].queued }, s.describeState)),
		zap.Strings("waiting", s.list(func(i int) bool { return s.ops[i].blocker >= 0 }, s.describeWait)))
}
