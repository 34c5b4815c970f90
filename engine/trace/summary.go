package trace

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/base/printable"
)

// summaryRows bounds each table of a summary.
const summaryRows = 20

// Summary describes the trace in text: the time of the ops by name, how busy each worker and each queue of a device
// was, and the critical path. An async op's time runs until its callback, and keeps its worker busy only until it
// returns. If the trace has kept the last ops, it first names those that were still running, and those that have failed.
func (t *Trace) Summary() string {
	from, to := t.span()
	wall := to.Sub(from)
	var text strings.Builder
	fmt.Fprintf(&text, "%d ops in %v", len(t.Events), round(wall))
	if t.Dropped > 0 && t.KeptLast {
		fmt.Fprintf(&text, ", after %d that are no longer kept", t.Dropped)
	} else if t.Dropped > 0 {
		fmt.Fprintf(&text, ", and %d more that did not fit", t.Dropped)
	}
	text.WriteString("\n")

	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	if t.KeptLast {
		t.writeRunning(w)
		t.writeFailures(w)
	}
	if len(t.Events) > 0 {
		fmt.Fprintln(w)
		writeByName(w, t.Events)
		t.writeWorkers(w, wall)
	}
	t.writeQueues(w, wall)
	if len(t.Events) > 0 {
		t.writeCriticalPath(w, wall)
	}
	_ = w.Flush() // a Builder cannot fail
	return text.String()
}

func (t *Trace) writeWorkers(w io.Writer, wall time.Duration) {
	fmt.Fprint(w, "\nworker\tops\tbusy\tuse\n")
	places, ops := t.byPlace()
	for _, p := range places {
		var busy time.Duration
		for _, i := range ops[p] {
			busy += t.Events[i].Returned.Sub(t.Events[i].Started)
		}
		fmt.Fprintf(w, "%s\t%d\t%v\t%s\n", printable.Name(p.String()), len(ops[p]), round(busy), percent(busy, wall))
	}
}

func (t *Trace) writeCriticalPath(w io.Writer, wall time.Duration) {
	path := t.CriticalPath()
	var length time.Duration
	for i := range path {
		length += duration(&path[i])
	}
	fmt.Fprintf(w, "\ncritical path: %d ops, %v, %s of the time\n", len(path), round(length), percent(length, wall))
	writeByName(w, path)
}

// CriticalPath returns the chain of dependent ops that took the longest in all. No number of workers could have run the
// trace in less.
func (t *Trace) CriticalPath() []engine.Event {
	lengths, before := make([]time.Duration, len(t.Events)), make([]int, len(t.Events))
	last := -1
	for i := range t.Events {
		before[i] = -1
		for j := range t.predecessors(i) {
			if lengths[j] >= lengths[i] {
				lengths[i], before[i] = lengths[j], j
			}
		}
		if lengths[i] += duration(&t.Events[i]); last < 0 || lengths[i] >= lengths[last] {
			last = i
		}
	}
	var path []engine.Event
	for i := last; i >= 0; i = before[i] {
		path = append(path, t.Events[i])
	}
	slices.Reverse(path)
	return path
}

type total struct {
	name                   string
	count, failed, skipped int
	time, longest          time.Duration
}

func writeByName(w io.Writer, events []engine.Event) {
	byName := map[string]*total{}
	for i := range events {
		ev := &events[i]
		t := byName[ev.Name]
		if t == nil {
			t = &total{name: ev.Name}
			byName[ev.Name] = t
		}
		t.count, t.time, t.longest = t.count+1, t.time+duration(ev), max(t.longest, duration(ev))
		if isOrigin(ev) {
			t.failed++
		} else if ev.Outcome == engine.Skipped {
			t.skipped++
		}
	}
	totals := slices.SortedFunc(maps.Values(byName), func(a, b *total) int {
		return cmp.Or(cmp.Compare(b.time, a.time), cmp.Compare(a.name, b.name))
	})
	fmt.Fprint(w, "op\tcount\ttotal\tmean\tlongest\tfailed\tskipped\n")
	for _, t := range totals[:min(len(totals), summaryRows)] {
		fmt.Fprintf(w, "%s\t%d\t%v\t%v\t%v\t%d\t%d\n", printable.Name(t.name), t.count,
			round(t.time), round(t.time/time.Duration(t.count)), round(t.longest), t.failed, t.skipped)
	}
	if more := len(totals) - summaryRows; more > 0 {
		fmt.Fprintf(w, "and %d more names\n", more)
	}
}

func duration(ev *engine.Event) time.Duration { return ev.Ended.Sub(ev.Started) }

// round keeps three digits.
func round(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}

func percent(part, whole time.Duration) string {
	return fmt.Sprintf("%.0f%%", 100*float64(part)/float64(max(whole, 1)))
}
