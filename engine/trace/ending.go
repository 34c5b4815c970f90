package trace

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/base/printable"
)

// This file has the tables of a summary that say how a job has ended.

// writeRunning names the ops that had not ended, the oldest first.
func (t *Trace) writeRunning(w io.Writer) {
	var running []*Span
	for i := range t.Spans {
		if t.Spans[i].Phase == PhaseRunning {
			running = append(running, &t.Spans[i])
		}
	}
	writeRows(w, "still running\tfor at least", running, func(s *Span) string {
		return fmt.Sprintf("%s\t%v", printable.Name(s.Name), round(s.End.Sub(s.Start)))
	})
}

// writeFailures names the ops that made errors, in the order in which they did.
func (t *Trace) writeFailures(w io.Writer) {
	var failed []*engine.Event
	for i := range t.Events {
		if isOrigin(&t.Events[i]) {
			failed = append(failed, &t.Events[i])
		}
	}
	slices.SortStableFunc(failed, func(a, b *engine.Event) int { return a.Ended.Compare(b.Ended) })
	_, end := t.span()
	writeRows(w, "failed\tbefore the end\terror", failed, func(ev *engine.Event) string {
		firstLine, _, _ := strings.Cut(ev.Err.Error(), "\n")
		shortened := strings.ReplaceAll(fit(firstLine, nameLines), "\n", "")
		return fmt.Sprintf("%s\t%v\t%s", printable.Name(ev.Name), round(end.Sub(ev.Ended)), printable.Line(shortened))
	})
}

// writeRows writes a table, unless it is empty. A long one keeps its first rows and its last.
func writeRows[T any](w io.Writer, heading string, rows []T, format func(T) string) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(w, "\n%s\n", heading)
	for i, row := range rows {
		if i < summaryRows/2 || i >= len(rows)-summaryRows/2 {
			fmt.Fprintln(w, format(row))
		} else if i == summaryRows/2 {
			fmt.Fprintf(w, "and %d more%s\n", len(rows)-summaryRows, strings.Repeat("\t", strings.Count(heading, "\t")))
		}
	}
}
