package trace

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/sched/oplog"
	"github.com/varflow/varflow/ops"
)

const (
	defaultLastBytes = 16 << 20
	// One part in spanShare of the memory is for spans.
	spanShare = 4
)

// lastOps keeps the last ops in a log that the engine writes, and the last spans in a ring.
type lastOps struct {
	rank   int
	source oplog.Source
	log    *oplog.Log

	mu         sync.Mutex
	spans      []Span
	spansAdded int
}

func newLastOps(e *engine.Engine, cfg Config) *lastOps {
	bytes := cmp.Or(max(cfg.MaxBytes, 0), defaultLastBytes)
	spanBytes := bytes / spanShare
	source := oplog.SourceOf(e)
	return &lastOps{
		rank: cfg.Rank, source: source, log: oplog.New(source.Appenders(), bytes-spanBytes),
		spans: make([]Span, max(spanBytes/int(unsafe.Sizeof(Span{})), 1)),
	}
}

func (r *lastOps) attach() (detach func()) { return r.source.Attach(r.log) }

func (r *lastOps) addSpan(s Span) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.spans[r.spansAdded%len(r.spans)] = s
	r.spansAdded++
}

func (r *lastOps) trace() *Trace {
	window := r.log.Read(r.source)
	t := &Trace{Rank: r.rank, KeptLast: true, Events: make([]engine.Event, 0, len(window.Ops))}
	var droppedSpans int
	t.Spans, droppedSpans = r.spansSince(window.From)
	t.Dropped = window.Dropped + droppedSpans

	pools := r.source.Pools()
	for i := range window.Ops {
		op := &window.Ops[i]
		if op.Running {
			t.Spans = append(t.Spans, Span{Name: op.Name, Phase: PhaseRunning, Start: op.Started, End: op.Ended})
		} else {
			t.Events = append(t.Events, eventOfLogged(op, pools))
		}
	}
	slices.SortStableFunc(t.Spans, func(a, b Span) int { return a.Start.Compare(b.Start) })
	r.addLostOrigins(t, &window)
	t.settleTimes()
	return t
}

// spansSince leaves out the spans that ended before from, which would seem to be from a time when the engine was idle.
func (r *lastOps) spansSince(from time.Time) (spans []Span, dropped int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := max(r.spansAdded-len(r.spans), 0); i < r.spansAdded; i++ {
		if s := r.spans[i%len(r.spans)]; !s.End.Before(from) {
			spans = append(spans, s)
		}
	}
	return spans, r.spansAdded - len(spans)
}

func eventOfLogged(op *oplog.Op, pools []string) engine.Event {
	ev := engine.Event{
		ID: op.Seq, Name: op.Name, After: op.After, Pool: pools[op.Pool], Priority: int(op.Priority), Async: op.Async,
		Worker: int(op.Worker), StandIn: op.StandIn, Started: op.Started, Returned: op.Returned, Ended: op.Ended,
		Outcome: engine.Outcome(op.Outcome),
	}
	if op.Failure != nil {
		ev.Err = op.Failure.Err
	}
	return ev
}

// addLostOrigins brings back each failed op that has been dropped, if an op that it skipped has not. A failure may skip
// more ops than the log holds, and it is the one that a reader is looking for.
func (r *lastOps) addLostOrigins(t *Trace, window *oplog.Window) {
	if window.From.IsZero() {
		return
	}
	var origins []engine.Event
	seen := map[uint64]bool{}
	for i := range window.Ops {
		f := window.Ops[i].Failure
		if f == nil || seen[f.Seq()] || !r.source.Made(f) {
			continue
		}
		seen[f.Seq()] = true
		_, kept := slices.BinarySearchFunc(window.Ops, f.Seq(), func(op oplog.Op, seq uint64) int { return cmp.Compare(op.Seq, seq) })
		if own, ok := errors.AsType[*ops.Error](f.Err); ok && !kept {
			origins = append(origins, engine.Event{
				ID: f.Seq(), Name: own.Op, Worker: -1, Started: window.From, Returned: window.From, Ended: window.From,
				Outcome: engine.Failed, Err: f.Err,
			})
		}
	}
	t.Events, t.Dropped = append(t.Events, origins...), max(t.Dropped-len(origins), 0)
	slices.SortFunc(t.Events, func(a, b engine.Event) int { return cmp.Compare(a.ID, b.ID) })
}

// settleTimes makes up for the clock readings that a log saves. An op that follows another on one worker is logged as
// starting when that ended, which may be just before its last predecessor did. And a push has no time at all, so it gets
// the latest that is possible.
func (t *Trace) settleTimes() {
	for i := range t.Events {
		ev := &t.Events[i]
		for j := range t.predecessors(i) {
			ready := t.Events[j].Ended
			ev.Started, ev.Returned, ev.Ended = later(ev.Started, ready), later(ev.Returned, ready), later(ev.Ended, ready)
		}
	}
	for i := range slices.Backward(t.Events) {
		ev := &t.Events[i]
		ev.Pushed = ev.Started
		if i+1 < len(t.Events) && t.Events[i+1].Pushed.Before(ev.Pushed) {
			ev.Pushed = t.Events[i+1].Pushed
		}
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
