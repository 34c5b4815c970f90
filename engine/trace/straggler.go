package trace

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// Stragglers says, as text, how often each rank came last to a collective, and how long the other ranks in the traces
// waited for it. The first line names the worst. It is empty if the traces have no collective.
func Stragglers(traces ...*Trace) string {
	type blame struct {
		rank, uses int
		waited     time.Duration
	}
	ranks, uses := map[int]*blame{}, 0
	for _, t := range traces {
		for _, s := range t.Spans {
			if s.Phase != PhaseWait {
				continue
			}
			b := cmp.Or(ranks[s.Last], &blame{rank: s.Last})
			ranks[s.Last], b.uses, uses = b, b.uses+1, uses+1
			if s.Last != t.Rank {
				b.waited += s.End.Sub(s.Start)
			}
		}
	}
	if uses == 0 {
		return ""
	}
	worst := slices.SortedFunc(maps.Values(ranks), func(a, b *blame) int {
		return cmp.Or(cmp.Compare(b.waited, a.waited), cmp.Compare(b.uses, a.uses), cmp.Compare(a.rank, b.rank))
	})
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "straggler: rank %d\nrank\tcame last\tothers waited, over all tensors\n", worst[0].rank)
	for _, b := range worst[:min(len(worst), summaryRows)] {
		fmt.Fprintf(w, "%d\t%d%%\t%v\n", b.rank, 100*b.uses/uses, round(b.waited))
	}
	_ = w.Flush() // a Builder cannot fail
	return text.String()
}
