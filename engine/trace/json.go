package trace

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/varflow/varflow/engine"
)

// formatVersion is stored in each file. It changes when a reader of the last one would misread it.
const formatVersion = 1

// header is the file's otherData.
type header struct {
	Version int `json:"varflowTraceVersion"`
	Dropped int `json:"dropped"`
	// Start is the moment from which the times count.
	Start time.Time `json:"start"`
}

// record is one of Chrome's trace events. Times are in microseconds.
type record struct {
	Phase    string  `json:"ph"`
	Name     string  `json:"name"`
	Category string  `json:"cat,omitempty"`
	Process  int     `json:"pid"`
	Thread   int     `json:"tid"`
	Time     float64 `json:"ts"`
	Duration float64 `json:"dur,omitempty"`
	ID       uint64  `json:"id,omitempty"` // Perfetto takes only numbers for arrows
	Binding  string  `json:"bp,omitempty"`
	Color    string  `json:"cname,omitempty"`
	Args     args    `json:"args,omitzero"`
}

type args struct {
	Name     string `json:"name,omitempty"`
	Op       uint64 `json:"op,omitempty"`
	Priority int    `json:"priority,omitempty"`
	Outcome  string `json:"outcome,omitempty"`
	Cause    string `json:"cause,omitempty"`
}

var colors = map[engine.Outcome]string{engine.Failed: "terrible", engine.Refused: "terrible", engine.Skipped: "bad"}

// WriteJSON writes the trace in Chrome's format, for Perfetto: a track for each worker, a span for each async op until
// its callback, and an arrow for each dependency. An op that did not succeed has its outcome in its name, and its cause
// among its arguments.
func (t *Trace) WriteJSON(w io.Writer) error {
	start, _ := t.span()
	head, err := json.Marshal(header{formatVersion, t.Dropped, start.UTC()})
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w)
	fmt.Fprintf(out, `{"otherData":%s,"displayTimeUnit":"ns","traceEvents":[`, head)
	separator := "\n"
	for _, r := range t.records(start) {
		r.Process = t.Rank + 1 // viewers give process 0 a meaning of their own
		line, err := json.Marshal(r)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s%s", separator, line)
		separator = ",\n"
	}
	fmt.Fprint(out, "\n]}\n")
	return out.Flush()
}

func (t *Trace) records(start time.Time) []record {
	micros := func(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
	records := []record{{Phase: "M", Name: "process_name", Args: args{Name: fmt.Sprintf("rank %d", t.Rank)}}}
	newID := func() uint64 { return uint64(t.Rank)<<32 + uint64(len(records)) }
	names, tracks := t.tracks()
	for i, name := range names {
		records = append(records, record{Phase: "M", Name: "thread_name", Thread: i + 1, Args: args{Name: name}})
	}

	for i := range t.Events {
		ev := &t.Events[i]
		slice := record{
			Phase: "X", Name: label(ev), Category: "op", Thread: tracks[i] + 1, Color: colors[ev.Outcome],
			Time: micros(ev.Started.Sub(start)), Duration: micros(max(ev.Returned.Sub(ev.Started), 1)),
			Args: args{Op: ev.ID, Priority: ev.Priority, Outcome: ev.Outcome.String()},
		}
		if ev.Err != nil {
			slice.Args.Cause = cause(ev)
		}
		records = append(records, slice)
		if ev.Async {
			begin := slice
			begin.Phase, begin.Category, begin.ID, begin.Duration = "b", "async", newID(), 0
			end := begin
			end.Phase, end.Time, end.Args = "e", micros(ev.Ended.Sub(start)), args{}
			records = append(records, begin, end)
		}
		for j := range t.predecessors(i) {
			from := record{
				Phase: "s", Name: "after", Category: "dependency", ID: newID(),
				Thread: tracks[j] + 1, Time: micros(t.Events[j].Started.Sub(start)),
			}
			to := from
			to.Phase, to.Binding, to.Thread, to.Time = "f", "e", slice.Thread, slice.Time
			records = append(records, from, to)
		}
	}
	return records
}

// cause is the whole error at its origin, and one line of it along a chain of skips.
func cause(ev *engine.Event) string {
	text := ev.Err.Error()
	if !isOrigin(ev) {
		text, _, _ = strings.Cut(text, "\n")
	}
	return text
}

// tracks returns the names of the timeline's tracks, and the track of each op. The slices of one track must not overlap,
// so callers and stand-ins get as many as they need.
func (t *Trace) tracks() (names []string, tracks []int) {
	tracks = make([]int, len(t.Events))
	places, ops := t.byPlace()
	for _, p := range places {
		slices.SortStableFunc(ops[p], func(a, b int) int { return t.Events[a].Started.Compare(t.Events[b].Started) })
		first := len(names)
		var busyUntil []time.Time
		for _, i := range ops[p] {
			ev := &t.Events[i]
			lane := slices.IndexFunc(busyUntil, func(until time.Time) bool { return !until.After(ev.Started) })
			if lane < 0 {
				lane, busyUntil, names = len(busyUntil), append(busyUntil, ev.Returned), append(names, p.String())
			}
			busyUntil[lane], tracks[i] = ev.Returned, first+lane
		}
	}
	return names, tracks
}
