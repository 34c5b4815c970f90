package watchdog

import (
	"math/bits"
	"sync"
	"time"
)

const (
	// ticksPerWarning makes a report at most a quarter late.
	ticksPerWarning = 4
	shortestPeriod  = time.Millisecond
	// quietPeriod is how soon Config.Quiet is first called.
	quietPeriod = 50 * time.Millisecond
	// quietEvery is the longest run of ticks between those calls.
	quietEvery = 64
)

// Config connects a watchdog to an engine. Its functions are called with Lock held, and must not block.
type Config struct {
	// Lock is the push lock. It guards the watchdog, whose methods need it.
	Lock sync.Locker
	// Counts returns how many ops have been pushed, and how many have ended.
	Counts func() (pushed, ended uint64)

	// Stalled is called once no op has ended for Warning, and again whenever that time has doubled.
	// A negative Warning means never.
	Warning time.Duration
	Stalled func(length time.Duration)
	// Quiet, which may be nil, is called soon after ops have stopped ending, and then ever more seldom.
	Quiet func()
}

// Watchdog compares counts on a timer, so ops read no clock. The timer runs only while ops are pending.
type Watchdog struct {
	armed  bool // the timer is running; also set if it is never to run, so that nothing starts it
	cfg    Config
	period time.Duration

	stopped bool
	timer   *time.Timer
	ended   uint64
	pushed  uint64        // when ended was counted
	quiet   uint          // ticks since an op ended
	warnAt  time.Duration // the length of a stall at which to speak next
}

// Init prepares a new watchdog.
func (d *Watchdog) Init(cfg Config) {
	d.cfg = cfg
	d.period = max(cfg.Warning/ticksPerWarning, shortestPeriod)
	if cfg.Quiet != nil && (cfg.Warning < 0 || d.period > quietPeriod) {
		d.period = quietPeriod
	}
	d.armed = cfg.Warning < 0 && cfg.Quiet == nil
}

// NotePush starts the timer if it is not running.
func (d *Watchdog) NotePush() {
	if !d.armed {
		d.arm()
	}
}

func (d *Watchdog) arm() {
	d.armed = true
	d.pushed, d.ended = d.cfg.Counts()
	d.quiet, d.warnAt = 0, d.cfg.Warning
	if d.timer == nil {
		d.timer = time.AfterFunc(d.period, d.tick)
	} else {
		d.timer.Reset(d.period)
	}
}

// Stop ends the watch for good.
func (d *Watchdog) Stop() {
	d.armed, d.stopped = true, true
	if d.timer != nil {
		d.timer.Stop()
	}
}

func (d *Watchdog) tick() {
	d.cfg.Lock.Lock()
	defer d.cfg.Lock.Unlock()
	if d.stopped {
		return
	}
	pushed, ended := d.cfg.Counts()
	if ended == pushed {
		d.armed = false
		return
	}
	d.timer.Reset(d.period)
	if ended != d.ended {
		d.pushed, d.ended = pushed, ended
		d.quiet, d.warnAt = 0, d.cfg.Warning
		return
	}

	d.quiet++
	if d.cfg.Quiet != nil && (bits.OnesCount(d.quiet) == 1 || d.quiet%quietEvery == 0) {
		d.cfg.Quiet()
	}
	if length := time.Duration(d.quiet) * d.period; d.cfg.Warning >= 0 && length >= d.warnAt {
		d.warnAt = 2 * length
		d.cfg.Stalled(length)
	}
}
