package conformance

import (
	"cmp"
	"maps"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"time"
)

// watchdog ends a rank's case when one of its goroutines has found a violation, or when none has begun a new step for too
// long. It does not count the time in which the rank waits for the others, since each has a watchdog of its own.
type watchdog struct {
	results chan error

	mu       sync.Mutex
	limit    time.Duration
	lastStep time.Time
	// latest is the check that began the last step, and active has all that may be in one.
	latest *check
	active map[*check]bool
	pauses int
}

// watch runs fn under the watchdog. A run that hangs is left behind.
func (c *check) watch(fn func()) error {
	w := &watchdog{results: make(chan error, 1), limit: c.timeout(), lastStep: time.Now(), latest: c, active: map[*check]bool{}}
	c.watchdog = w
	go func() { w.report(c.catch(fn)) }()
	ticker := time.NewTicker(min(max(c.timeout()/10, time.Millisecond), 100*time.Millisecond))
	defer ticker.Stop()
	for {
		select {
		case err := <-w.results:
			return err
		case <-ticker.C:
			if hang := w.hang(); hang != nil {
				return hang
			}
		}
	}
}

// report gives the case its result, unless it has one.
func (w *watchdog) report(result error) {
	select {
	case w.results <- result:
	default:
	}
}

func (w *watchdog) noteStep(c *check) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastStep, w.latest = time.Now(), c
	w.active[c] = true
}

// forget drops a check that has ended, and those that derive from it.
func (w *watchdog) forget(ended *check) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.active, func(c *check, _ bool) bool { return c.derivesFrom(ended) })
}

// forgetGroups drops the checks of groups that are closed, which it would otherwise keep in memory.
func (w *watchdog) forgetGroups(closed []*group) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.active, func(c *check, _ bool) bool { return slices.Contains(closed, c.group) })
}

func (c *check) derivesFrom(ancestor *check) bool {
	for c != nil && c != ancestor {
		c = c.parent
	}
	return c != nil
}

// pause stops the clock until resume is called.
func (w *watchdog) pause() (resume func()) {
	add := func(n int) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.pauses += n
		w.lastStep = time.Now()
	}
	add(1)
	return func() { add(-1) }
}

// setLimit returns the limit that it replaces.
func (w *watchdog) setLimit(limit time.Duration) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	old := w.limit
	w.limit, w.lastStep = limit, time.Now()
	return old
}

// within gives each step of fn another time than the usual.
func (c *check) within(limit time.Duration, fn func()) {
	defer c.watchdog.setLimit(c.watchdog.setLimit(limit))
	fn()
}

// promptly is for steps that wait for nothing but the news of a failure.
func (c *check) promptly(fn func()) { c.within(c.promptTimeout(), fn) }

// hang returns nil while there is time left.
func (w *watchdog) hang() *Violation {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pauses > 0 || time.Since(w.lastStep) < w.limit {
		return nil
	}
	hang := w.latest.violation(ruleNoHang, "no return in %v. The goroutines are at:\n%s", w.limit, stacks())
	hang.Input = cmp.Or(w.activitiesLocked(), hang.Input, "starting")
	return hang
}

// activitiesLocked says what the goroutines are doing that have not ended.
func (w *watchdog) activitiesLocked() string {
	const most = 4
	var all []string
	for c := range w.active {
		all = append(all, c.activity())
	}
	slices.Sort(all)
	var leaves []string
	for i, activity := range all {
		if i+1 == len(all) || !strings.HasPrefix(all[i+1], activity) { // A derived check repeats its parent's activity.
			leaves = append(leaves, activity)
		}
	}
	if len(leaves) > most {
		leaves = append(leaves[:most], "more")
	}
	return strings.Join(leaves, "; and ")
}

// stacks lists the goroutines of the process, with one entry for all that are at the same place. It leaves out the
// watchdogs and the tests that wait for them.
func stacks() string {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // A Builder cannot fail.
	_, entries, _ := strings.Cut(profile.String(), "\n")
	var kept []string
	for entry := range strings.SplitSeq(strings.TrimSpace(entries), "\n\n") {
		if strings.Contains(entry, "conformance.(*check).watch+") || strings.Contains(entry, "testing.(*T).Run+") {
			continue
		}
		count, _, _ := strings.Cut(entry, " @")
		lines := []string{count + " at"}
		for line := range strings.Lines(entry) {
			// A frame is "#", an address, a function with its offset, and a place in a file.
			if fields := strings.Fields(line); len(fields) >= 4 && fields[0] == "#" {
				function, _, _ := strings.Cut(fields[2], "+0x")
				lines = append(lines, "\t"+function+"  "+strings.Join(fields[3:], " "))
			}
		}
		kept = append(kept, strings.Join(lines, "\n"))
	}
	return strings.Join(kept, "\n")
}
