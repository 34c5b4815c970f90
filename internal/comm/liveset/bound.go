package liveset

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/varflow/varflow/internal/base/printable"
	"github.com/varflow/varflow/status/live"
)

// PushedAhead ends the name of a wait for a send or a receive, once its rank has got on with a later call.
const PushedAhead = " (pushed ahead)"

// These are the bounds that live.Status promises.
const (
	MaxListed    = 16
	maxTextBytes = 512
)

// Text returns a user's text as valid UTF-8 of a bounded length. Mending it can make it longer, so it is shortened again.
func Text(text string) string {
	return printable.Shorten(strings.ToValidUTF8(printable.Shorten(text, maxTextBytes), "\uFFFD"), maxTextBytes)
}

// AddWaits adds to the waits of s, and keeps those that matter most. Among equals, the earlier stays ahead.
func AddWaits(s *live.Status, waits ...live.Wait) {
	all := slices.Concat(s.Waits, waits)
	slices.SortStableFunc(all, func(a, b live.Wait) int {
		return cmp.Or(cmp.Compare(urgency(b), urgency(a)), a.Since.Compare(b.Since))
	})
	s.Waits = nil
	for _, w := range all[:min(len(all), MaxListed)] {
		w.Name, w.Site, w.Ranks = Text(w.Name), Text(w.Site), slices.Clone(w.Ranks[:min(len(w.Ranks), MaxListed)])
		s.Waits = append(s.Waits, w)
	}
	s.MoreWaits += len(all) - len(s.Waits)
}

// urgency puts the ops that run first, since hundreds of others may wait for one of them.
func urgency(w live.Wait) int {
	if w.Phase == live.PhaseRunning {
		return 1
	}
	return 0
}

// Sightings gives waits their times, where nothing reads a clock when they begin. It remembers when a status first had each.
// K tells one wait from all others, and from a later one of its name. The zero value is ready for use.
type Sightings[K comparable] struct {
	mu    sync.Mutex
	first map[K]time.Time
}

// Date moves the Since of each wait back to the earliest that its key has had, and forgets all other keys.
func (s *Sightings[K]) Date(keys []K, waits []live.Wait) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := make(map[K]time.Time, len(keys))
	for i, key := range keys {
		if earlier, ok := s.first[key]; ok && earlier.Before(waits[i].Since) {
			waits[i].Since = earlier
		}
		first[key] = waits[i].Since
	}
	s.first = first
}
