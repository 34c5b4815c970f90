package trace

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/varflow/varflow/internal/base/printable"
)

// byQueue returns the names of the queues in order, and the indices of the spans of each, in the order of their starts.
func (t *Trace) byQueue() ([]string, map[string][]int) {
	spans := map[string][]int{}
	for i, s := range t.Spans {
		if s.Queue != "" {
			spans[s.Queue] = append(spans[s.Queue], i)
		}
	}
	for _, indices := range spans {
		slices.SortStableFunc(indices, func(a, b int) int { return t.Spans[a].Start.Compare(t.Spans[b].Start) })
	}
	return slices.Sorted(maps.Keys(spans)), spans
}

// writeQueues writes the summary's table of queues, if there are any. Queues may share a name, so a moment at which
// several spans are under way counts once.
func (t *Trace) writeQueues(w io.Writer, wall time.Duration) {
	queues, spans := t.byQueue()
	if len(queues) == 0 {
		return
	}
	fmt.Fprint(w, "\nqueue\tspans\tbusy\tuse\n")
	for _, queue := range queues {
		var busy time.Duration
		counted := t.Spans[spans[queue][0]].Start
		for _, i := range spans[queue] {
			s := &t.Spans[i]
			if s.Start.After(counted) {
				counted = s.Start
			}
			if s.End.After(counted) {
				busy, counted = busy+s.End.Sub(counted), s.End
			}
		}
		fmt.Fprintf(w, "%s\t%d\t%v\t%s\n", printable.Name(queue), len(spans[queue]), round(busy), percent(busy, wall))
	}
}
