package trace

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/varflow/varflow/engine"
)

// Read reads what [Trace.WriteJSON] or [Merge] wrote, and returns a trace for each rank in it, in order.
// Errors come back as their text alone.
func Read(r io.Reader) ([]*Trace, error) {
	var file struct {
		OtherData   header
		TraceEvents []record
	}
	err := json.NewDecoder(r).Decode(&file)
	switch version := file.OtherData.Version; {
	case version > formatVersion:
		return nil, fmt.Errorf("the trace has format %d, and this varflow reads up to %d", version, formatVersion)
	case err != nil:
		return nil, fmt.Errorf("not a whole trace: %w", err)
	case version < 1:
		return nil, errors.New("not a trace of varflow's")
	}

	traces := map[int]*Trace{}
	for rank, dropped := range file.OtherData.Dropped {
		traces[rank] = &Trace{Rank: rank, Dropped: dropped}
	}
	at := func(m micros) time.Time { return file.OtherData.Start.Add(m.duration()) }
	causes := causes{}
	for i, r := range file.TraceEvents {
		switch t := traces[r.Process-firstProcess]; {
		case t == nil:
			return nil, fmt.Errorf("event %d is of an unknown rank", i)
		case r.Category == opCategory:
			ev, err := r.event(at, causes)
			if err != nil {
				return nil, fmt.Errorf("event %d: %w", i, err)
			}
			t.Events = append(t.Events, ev)
		case r.Category == spanCategory && r.Phase == "b":
			t.Spans = append(t.Spans, Span{
				Name: strings.TrimSuffix(r.Name, ": "+r.Args.Phase), Phase: r.Args.Phase, Start: at(r.Time), End: at(r.Args.Ended),
				Fused: r.Args.Fused, Last: *cmp.Or(r.Args.Last, new(int)),
			})
		}
	}
	for _, t := range traces {
		slices.SortStableFunc(t.Events, func(a, b engine.Event) int { return cmp.Compare(a.ID, b.ID) })
		t.Events = slices.CompactFunc(t.Events, func(a, b engine.Event) bool { return a.ID == b.ID })
	}
	return slices.SortedFunc(maps.Values(traces), func(a, b *Trace) int { return cmp.Compare(a.Rank, b.Rank) }), nil
}

// causes gives the ops that a failure skipped the very error of its origin, which they name by its first line.
type causes map[string]error

func (r *record) event(at func(micros) time.Time, known causes) (engine.Event, error) {
	a := &r.Args
	ev := engine.Event{
		ID: a.Op, Name: r.Name, After: a.After, Pool: a.Pool, Priority: a.Priority, Async: a.Async, Worker: a.Worker,
		StandIn: a.StandIn, Pushed: at(a.Pushed), Started: at(r.Time), Returned: at(min(r.Time+r.Duration, a.Ended)), Ended: at(a.Ended),
	}
	for ev.Outcome.String() != a.Outcome {
		if ev.Outcome++; ev.Outcome > engine.Refused {
			return ev, fmt.Errorf("unknown outcome %q", a.Outcome)
		}
	}
	if ev.Outcome != engine.Succeeded {
		ev.Name = strings.TrimSuffix(r.Name, " ("+a.Outcome+")")
		firstLine, _, _ := strings.Cut(a.Cause, "\n")
		if isOrigin(&ev) || known[firstLine] == nil {
			known[firstLine] = errors.New(a.Cause)
		}
		ev.Err = known[firstLine]
	}
	return ev, nil
}
