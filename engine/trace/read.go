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
// Errors come back as their text alone. It takes memory for the traces, and not for the whole text.
func Read(r io.Reader) ([]*Trace, error) {
	d := decoder{in: json.NewDecoder(r), processes: map[int]*process{}, causes: causes{}}
	err := d.file()
	if errors.Is(err, io.EOF) && d.in.InputOffset() > 0 {
		err = io.ErrUnexpectedEOF
	}
	switch version := d.header.Version; {
	case version > formatVersion:
		return nil, fmt.Errorf("the trace has format %d, and this varflow reads up to %d", version, formatVersion)
	case err != nil:
		return nil, fmt.Errorf("not a whole trace: %w", err)
	case version < 1:
		return nil, errors.New("not a trace of varflow's")
	case d.badRecord != nil:
		return nil, d.badRecord
	}
	return d.traces()
}

// decoder reads a file record by record, because most of them are arrows that only viewers need.
//
// A tool that rewrites JSON may put the header after the records. So their times count from the zero time until the end,
// and a record that is wrong is held against the file only once its version is known.
type decoder struct {
	in        *json.Decoder
	header    header
	processes map[int]*process
	causes    causes
	badRecord error // the first
}

// process is what the records of one pid have held.
type process struct {
	firstRecord int
	events      []engine.Event
	spans       []Span
}

func (d *decoder) file() error {
	if opened, err := d.open('{', "the file is not a JSON object"); !opened {
		return err
	}
	for d.in.More() {
		key, err := d.in.Token()
		if err != nil {
			return err
		}
		switch name, _ := key.(string); {
		case strings.EqualFold(name, "otherData"):
			err = d.in.Decode(&d.header)
		case strings.EqualFold(name, "traceEvents"):
			err = d.records()
		default:
			err = d.in.Decode(new(json.RawMessage))
		}
		if err != nil {
			return err
		}
	}
	_, err := d.in.Token()
	return err
}

// open reads the opening of an object or an array. null stands for an empty one, and opens nothing.
func (d *decoder) open(want json.Delim, complaint string) (opened bool, err error) {
	token, err := d.in.Token()
	if err != nil || token == nil {
		return false, err
	}
	if token != want {
		return false, errors.New(complaint)
	}
	return true, nil
}

func (d *decoder) records() error {
	if opened, err := d.open('[', "traceEvents is not an array"); !opened {
		return err
	}
	var r record
	for i := 0; d.in.More(); i++ {
		r = record{}
		err := d.in.Decode(&r)
		if _, wrongType := errors.AsType[*json.UnmarshalTypeError](err); wrongType {
			d.badRecord = cmp.Or(d.badRecord, fmt.Errorf("not a whole trace: event %d: %w", i, err))
			continue
		}
		if err != nil {
			return err
		}
		d.add(i, &r)
	}
	_, err := d.in.Token()
	return err
}

func sinceZero(m micros) time.Time { return time.Time{}.Add(m.duration()) }

func (d *decoder) add(index int, r *record) {
	p := d.processes[r.Process]
	if p == nil {
		p = &process{firstRecord: index}
		d.processes[r.Process] = p
	}
	switch {
	case r.Category == opCategory:
		ev, err := r.event(d.causes)
		if err != nil {
			d.badRecord = cmp.Or(d.badRecord, fmt.Errorf("event %d: %w", index, err))
			return
		}
		p.events = append(p.events, ev)
	case r.Category == spanCategory && r.Phase == "b":
		p.spans = append(p.spans, r.span(strings.TrimSuffix(r.Name, ": "+r.Args.Phase)))
	case r.Category == deviceCategory:
		p.spans = append(p.spans, r.span(r.Name))
	}
}

func (r *record) span(name string) Span {
	a := &r.Args
	return Span{
		Name: name, Phase: a.Phase, Start: sinceZero(r.Time), End: sinceZero(a.Ended),
		Fused: a.Fused, Last: *cmp.Or(a.Last, new(int)), Queue: a.Queue,
	}
}

// traces joins the records to the header.
func (d *decoder) traces() ([]*Trace, error) {
	traces := map[int]*Trace{}
	for rank, dropped := range d.header.Dropped {
		traces[rank] = &Trace{Rank: rank, Dropped: dropped}
	}
	for _, rank := range d.header.KeptLast {
		if t := traces[rank]; t != nil {
			t.KeptLast = true
		}
	}
	inFileOrder := func(a, b int) int { return cmp.Compare(d.processes[a].firstRecord, d.processes[b].firstRecord) }
	for _, pid := range slices.SortedFunc(maps.Keys(d.processes), inFileOrder) {
		p, t := d.processes[pid], traces[pid-firstProcess]
		if t == nil {
			return nil, fmt.Errorf("event %d is of an unknown rank", p.firstRecord)
		}
		p.countFrom(d.header.Start)
		slices.SortStableFunc(p.events, func(a, b engine.Event) int { return cmp.Compare(a.ID, b.ID) })
		t.Events = slices.CompactFunc(p.events, func(a, b engine.Event) bool { return a.ID == b.ID })
		t.Spans = p.spans
	}
	return slices.SortedFunc(maps.Values(traces), func(a, b *Trace) int { return cmp.Compare(a.Rank, b.Rank) }), nil
}

// countFrom moves all times from the zero time to start.
func (p *process) countFrom(start time.Time) {
	move := func(moments ...*time.Time) {
		for _, moment := range moments {
			*moment = start.Add(moment.Sub(time.Time{}))
		}
	}
	for i := range p.events {
		ev := &p.events[i]
		move(&ev.Pushed, &ev.Started, &ev.Returned, &ev.Ended)
	}
	for i := range p.spans {
		move(&p.spans[i].Start, &p.spans[i].End)
	}
}

// causes gives the ops that a failure skipped the very error of its origin, which they name by its first line.
type causes map[string]error

func (r *record) event(known causes) (engine.Event, error) {
	a := &r.Args
	ev := engine.Event{
		ID: a.Op, Name: r.Name, After: a.After, Pool: a.Pool, Priority: a.Priority, Async: a.Async, Worker: a.Worker,
		StandIn: a.StandIn, Pushed: sinceZero(a.Pushed), Started: sinceZero(r.Time),
		Returned: sinceZero(min(r.Time+r.Duration, a.Ended)), Ended: sinceZero(a.Ended),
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
