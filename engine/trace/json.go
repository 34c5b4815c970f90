package trace

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/varflow/varflow/engine"
)

// WriteJSON writes the trace in Chrome's format, for Perfetto: a track for each worker and for each queue of a device, a
// span for each async op until its callback, and an arrow for each dependency. An op that did not succeed has its outcome
// in its name, and its cause among its arguments.
func (t *Trace) WriteJSON(w io.Writer) error { return Merge(w, t) }

// Merge writes the traces of several ranks as one timeline. It aligns them by their hosts' clocks.
func Merge(w io.Writer, traces ...*Trace) error {
	head := header{Version: formatVersion, Dropped: map[int]int{}}
	for _, t := range traces {
		if _, twice := head.Dropped[t.Rank]; twice {
			return fmt.Errorf("two traces are of rank %d", t.Rank)
		}
		head.Dropped[t.Rank] = t.Dropped
		if t.KeptLast {
			head.KeptLast = append(head.KeptLast, t.Rank)
		}
		if start, _ := t.span(); !start.IsZero() && (head.Start.IsZero() || start.Before(head.Start)) {
			head.Start = start
		}
	}
	e := &encoder{start: head.Start, out: bufio.NewWriter(w)}
	head.Start = head.Start.UTC()
	text, err := json.Marshal(head)
	fmt.Fprintf(e.out, `{"otherData":%s,"displayTimeUnit":"ns","traceEvents":[`, text)
	for _, t := range traces {
		e.trace(t)
	}
	fmt.Fprint(e.out, "\n]}\n")
	return cmp.Or(err, e.err, e.out.Flush())
}

type encoder struct {
	start   time.Time
	out     *bufio.Writer
	process int
	written uint64
	err     error
}

func (e *encoder) at(t time.Time) micros { return microsOf(t.Sub(e.start)) }

func (e *encoder) write(r record) {
	r.Process = e.process
	line, err := json.Marshal(r)
	if e.err = cmp.Or(e.err, err); e.written > 0 {
		fmt.Fprint(e.out, ",")
	}
	fmt.Fprintf(e.out, "\n%s", line)
	e.written++
}

// async writes a span that may overlap others.
func (e *encoder) async(r record, end time.Time) {
	r.Phase, r.ID = "b", e.written
	e.write(r)
	r.Phase, r.Time, r.Args = "e", e.at(end), args{}
	e.write(r)
}

var colors = map[engine.Outcome]string{engine.Failed: "terrible", engine.Refused: "terrible", engine.Skipped: "bad"}

func (e *encoder) trace(t *Trace) {
	e.process = t.Rank + firstProcess
	e.write(record{Phase: "M", Name: "process_name", Args: args{Name: fmt.Sprintf("rank %d", t.Rank)}})
	tracks := t.tracks()
	for i, name := range tracks.names {
		e.write(record{Phase: "M", Name: "thread_name", Thread: i + 1, Args: args{Name: name}})
	}

	for i := range t.Events {
		ev := &t.Events[i]
		slice := record{
			Phase: "X", Name: label(ev), Category: opCategory, Thread: tracks.ofEvent[i] + 1, Color: colors[ev.Outcome],
			Time: e.at(ev.Started), Duration: microsOf(max(ev.Returned.Sub(ev.Started), 1)),
			Args: args{
				Op: ev.ID, After: ev.After, Pool: ev.Pool, Worker: ev.Worker, StandIn: ev.StandIn, Priority: ev.Priority,
				Async: ev.Async, Pushed: e.at(ev.Pushed), Ended: e.at(ev.Ended), Outcome: ev.Outcome.String(),
			},
		}
		if ev.Err != nil {
			slice.Args.Cause = cause(ev)
		}
		if e.write(slice); ev.Async {
			e.async(record{Name: slice.Name, Category: "async", Thread: slice.Thread, Time: slice.Time, Color: slice.Color}, ev.Ended)
		}
		for j := range t.predecessors(i) {
			arrow := record{
				Phase: "s", Name: "after", Category: "dependency", ID: e.written,
				Thread: tracks.ofEvent[j] + 1, Time: e.at(t.Events[j].Started),
			}
			e.write(arrow)
			arrow.Phase, arrow.Binding, arrow.Thread, arrow.Time = "f", "e", slice.Thread, slice.Time
			e.write(arrow)
		}
	}
	for i := range t.Spans {
		e.span(&t.Spans[i], tracks.ofSpan[i])
	}
}

// span writes a span. Only one that has a queue uses track.
func (e *encoder) span(s *Span, track int) {
	r := record{Time: e.at(s.Start), Args: args{Phase: s.Phase, Fused: s.Fused, Ended: e.at(s.End), Queue: s.Queue}}
	if s.Phase == PhaseWait {
		r.Args.Last = &s.Last
	}
	if s.Queue == "" {
		r.Name, r.Category = s.Name+": "+s.Phase, spanCategory
		e.async(r, s.End)
		return
	}
	r.Phase, r.Name, r.Category = "X", s.Name, deviceCategory
	r.Thread, r.Duration = track+1, microsOf(max(s.End.Sub(s.Start), 1))
	e.write(r)
}

// cause is the whole error at its origin, and one line of it along a chain of skips.
func cause(ev *engine.Event) string {
	text := ev.Err.Error()
	if !isOrigin(ev) {
		text, _, _ = strings.Cut(text, "\n")
	}
	return text
}
