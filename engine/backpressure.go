package engine

import (
	"cmp"
	"context"
	"math"
	"runtime"
	"time"

	"github.com/varflow/varflow/engine/internal/wake"
	"github.com/varflow/varflow/internal/sched/budget"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/sched/room"
	"github.com/varflow/varflow/ops"
)

const (
	// cachedOps is a backlog whose tasks fit in a core's second-level cache. Ops that wait behind a longer one are
	// fetched from memory twice, at several times the cost.
	cachedOps = 1024
	// cleanupAllowance is how far beyond MaxPending a Clear or a Free may go. It keeps a loop of them bounded.
	cleanupAllowance = 1 << 16
	// secondLookDelay is far longer than a store takes to reach another core.
	secondLookDelay = 10 * time.Millisecond
)

// limits is MaxPending and MaxPendingBytes.
//
// Pushers that are blocked at MaxPending pass a turnstile in the order of their arrival, so the end of an op wakes one of
// them and not all. That one sets an alarm on every tally, and sleeps on room.
type limits struct {
	pending    uint64
	bytes      *budget.Budget // nil if there is no limit
	turnstile  chan struct{}
	room       wake.Signal
	secondLook *time.Timer
}

func (l *limits) init(cfg *Config) {
	l.pending = uint64(cmp.Or(cfg.MaxPending, defaultMaxPending))
	if cfg.MaxPending < 0 {
		l.pending = math.MaxInt64
	}
	if cfg.MaxPendingBytes > 0 {
		l.bytes = budget.New(cfg.MaxPendingBytes)
	}
	l.turnstile = make(chan struct{}, 1)
	l.secondLook = time.NewTimer(secondLookDelay)
	l.secondLook.Stop()
}

// stopsWaiting returns the context whose end lets a push with ctx go over the limits.
func stopsWaiting(ctx context.Context) context.Context {
	if stop, ok := ctx.Value(ctxkey.StopWaiting{}).(context.Context); ok {
		return stop
	}
	return ctx
}

// countBacklogLocked counts the pending ops afresh, and works out how many pushes can do without that.
func (e *Engine) countBacklogLocked() (backlog uint64) {
	pushed, ended := e.deps.Pushed(), e.tallies.ended()
	backlog = pushed - ended
	e.roomUntil = min(ended+e.limits.pending, pushed+max(backlog, cachedOps/2))
	return backlog
}

func init() {
	room.Await = func(ctx context.Context, engine ops.Pusher) {
		e := engine.(*Engine)
		e.lockWithRoom(&origin{ctx: ctx, from: e.frameOf(ctx)}, kindRun)
		e.deps.Unlock()
	}
}

// lockWithRoom takes the push lock once one more op of kind k fits, as far as a push may wait.
func (e *Engine) lockWithRoom(by *origin, k kind) {
	e.deps.Lock()
	if e.deps.Pushed() >= e.roomUntil && !by.from.inside {
		e.awaitRoomLocked(by.ctx, k)
	}
}

// awaitRoomLocked returns once one more op of kind k fits, ctx has ended or Close has been called. It lets go of the push
// lock while it blocks.
func (e *Engine) awaitRoomLocked(ctx context.Context, k kind) {
	limit := e.limits.pending
	if k.isCleanup() {
		limit += cleanupAllowance
	}
	backlog := e.countBacklogLocked()
	if backlog >= cachedOps && backlog < e.limits.pending {
		// The workers are far behind, perhaps because one is waiting for this processor. If the offer does not help, the
		// next comes only when the backlog has doubled.
		e.deps.Unlock()
		runtime.Gosched()
		e.deps.Lock()
		backlog = e.countBacklogLocked()
	}
	if backlog >= limit && e.phase == open {
		e.blockForRoomLocked(ctx, limit)
	}
}

func (e *Engine) blockForRoomLocked(ctx context.Context, limit uint64) {
	l := &e.limits
	e.deps.Unlock()
	stop := stopsWaiting(ctx).Done()
	e.schedule.BeginWait()
	defer e.schedule.EndWait()
	select {
	case l.turnstile <- struct{}{}:
		defer func() { <-l.turnstile }()
	case <-stop:
		e.deps.Lock()
		return
	}

	w := e.newWaiter()
	defer e.putWaiter(w)
	for stopped := false; ; {
		e.deps.Lock()
		if e.countBacklogLocked() < limit || e.phase != open || stopped {
			return
		}
		mustEnd := e.deps.Pushed() - limit + 1
		e.deps.Unlock()

		e.tallies.setAlarms(mustEnd)
		l.room.Add(&w.Sleeper)
		stopped = e.sleepUntilAlarm(w, stop)
		l.room.Remove(&w.Sleeper)
	}
}

// sleepUntilAlarm is for the pusher that has the turnstile, and tells whether stop was closed.
//
// A worker in a streak counts an op with no fence, and so may overlook a sleeper that has just arrived, while that does
// not yet see the count. The sleeper therefore looks a second time, a little later.
func (e *Engine) sleepUntilAlarm(w *waiter, stop <-chan struct{}) (stopped bool) {
	secondLook := e.limits.secondLook
	secondLook.Reset(secondLookDelay)
	defer secondLook.Stop()
	for !e.tallies.anyAlarmDue() {
		select {
		case <-secondLook.C:
		case <-w.C:
			return false
		case <-e.closing:
			return false
		case <-stop:
			return true
		}
	}
	return false
}
