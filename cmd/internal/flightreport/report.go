package flightreport

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// analysis is what the records of one job show.
type analysis struct {
	job         *job
	waits       []*wait       // the likeliest cause first
	divergences []*divergence // the first first
}

func analyse(j *job) *analysis {
	a := &analysis{job: j}
	logs := j.sharedLogs()
	conflicts := map[*use]bool{}
	for _, l := range logs {
		for _, u := range l.uses {
			if d := conflictIn(u); d != nil {
				a.divergences, conflicts[u] = append(a.divergences, d), true
			}
		}
	}
	for _, l := range logs {
		for _, w := range j.waitsIn(l) {
			switch {
			case conflicts[w.use] && len(w.awaited) == 0: // These ranks had yet to hear the verdict.
			case !w.isOver:
				a.waits = append(a.waits, w)
			case w.lacksCalls() && !conflicts[w.use]:
				a.divergences = append(a.divergences, absenceIn(w, nil))
			}
		}
	}
	slices.SortStableFunc(a.divergences, func(a, b *divergence) int { return cmp.Compare(a.use.began(), b.use.began()) })
	slices.SortStableFunc(a.waits, compareWaits)

	// Of the calls that are missing now, one is the cause. The rest follow from it, and are shown as waits.
	if i := slices.IndexFunc(a.waits, (*wait).lacksCalls); i >= 0 && a.isStuck() && !conflicts[a.waits[i].use] {
		a.divergences = append(a.divergences, absenceIn(a.waits[i], a.insteadOf(a.waits[i])))
	}
	return a
}

// lacksCalls is false for a join, which lacks every rank that still has data.
func (w *wait) lacksCalls() bool { return len(w.absent)+len(w.unready) > 0 && !w.first.isJoin() }

// insteadOf returns a wait in which a rank that another lacks is waiting for that one's ranks in turn, or nil.
func (a *analysis) insteadOf(w *wait) *wait {
	for _, other := range a.waits {
		if len(w.absent) > 0 && other.waiters.has(w.absent[0]) && other.awaited.has(w.waiters[0]) {
			return other
		}
	}
	return nil
}

// These bound a report. Whatever comes later mostly follows from what is listed.
const listedDivergences, listedWaits, listedSuspects, listedOthers = 3, 10, 5, 5

// page is a report in the making.
type page struct{ strings.Builder }

func (p *page) line(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

// list gives the first of some lines, and counts the rest.
func (p *page) list(indent string, lines []string, most int) {
	for _, line := range lines[:min(len(lines), most)] {
		p.line("%s%s", indent, line)
	}
	if len(lines) > most {
		p.line("%sand %d more", indent, len(lines)-most)
	}
}

func (all *jobs) report() string {
	var p page
	sorted := all.latestFirst()
	a := analyse(sorted[0])
	suspects := a.suspects()
	p.overview(a.job)
	p.divergences(a.divergences)
	p.waits(a.waits, suspects)
	p.suspects(a.job, suspects)

	var others, unread []string
	for _, j := range sorted[1:] {
		others = append(others, fmt.Sprintf("%s, until %s", j.title(), stamp(j.written)))
	}
	if others != nil {
		p.line("\nEarlier jobs have records too. To read one, give its files, flight-JOB-*.json:")
		p.list("  ", others, listedOthers)
	}
	for _, err := range all.unread {
		unread = append(unread, text(err.Error()))
	}
	if unread != nil {
		p.line("\nThese files are left out:")
		p.list("  ", unread, listedOthers)
	}
	return p.String()
}

func (j *job) title() string {
	title := "Job " + text(cmp.Or(j.id, "with no id"))
	if j.view != 0 {
		title += fmt.Sprint(", view ", j.view)
	}
	if j.size == 1 {
		return title + ", of 1 rank"
	}
	return fmt.Sprintf("%s, of %d ranks", title, j.size)
}

func stamp(t time.Time) string { return t.Format("2006-01-02 15:04:05 -0700") }

func (p *page) overview(j *job) {
	p.line("%s", j.title())
	first := j.firstTrouble()
	p.line("The first record is rank %d's, at %s: %s", first.Rank, stamp(first.Written), text(first.Reason))
	var silent, outdated ranks
	for rank := range j.size {
		if j.ranks[rank] == nil {
			silent = append(silent, rank)
		} else if j.ranks[rank].isOutdated {
			outdated = append(outdated, rank)
		}
	}
	if silent != nil {
		p.line("There is no record from %v.", silent)
	}
	if outdated != nil {
		p.line("There are only records of some earlier trouble from %v.", outdated)
	}
	if j.id == "" {
		p.line("Its group comes from collective.New, so its records cannot be told from another run's. Each rank's latest are taken.")
	}
}

func (p *page) divergences(all []*divergence) {
	if len(all) == 0 {
		p.line("\nThe records show no divergence.")
		return
	}
	p.line("\nThe ranks first diverged at %s", all[0].heading())
	p.list("  ", all[0].lines, len(all[0].lines))
	var later []string
	for _, d := range all[1:] {
		if d.odd == nil {
			later = append(later, d.heading())
		} else {
			later = append(later, fmt.Sprintf("%s, on %v", d.heading(), d.odd))
		}
	}
	if later != nil {
		p.line("Later they diverged at:")
		p.list("  ", later, listedDivergences)
	}
}

// waits gives one line for all waits among the same ranks, and begins with those for a suspect.
func (p *page) waits(all []*wait, suspects []suspect) {
	if len(all) == 0 {
		return
	}
	type sameRanks struct {
		log              *sharedLog
		waiters, awaited string
	}
	keyOf := func(w *wait) sameRanks {
		return sameRanks{w.log, fmt.Sprint([]int(w.waiters)), fmt.Sprint([]int(w.awaited))}
	}
	var suspected []ranks
	for _, s := range suspects {
		suspected = append(suspected, s.ranks)
	}
	isSuspect := union(suspected...).has

	counts := map[sameRanks]int{}
	var near, far []*wait
	for _, w := range all {
		key := keyOf(w)
		counts[key]++
		switch {
		case counts[key] > 1:
		case slices.ContainsFunc(w.awaited, isSuspect):
			near = append(near, w)
		default:
			far = append(far, w)
		}
	}
	var lines []string
	for _, w := range slices.Concat(near, far) {
		lines = append(lines, w.line(counts[keyOf(w)]-1))
	}
	p.line("\nWho waits for whom:")
	p.list("  ", lines, listedWaits)
}

func (p *page) suspects(j *job, suspects []suspect) {
	var lines []string
	for _, s := range suspects {
		who := s.ranks.String()
		if r := j.ranks[s.ranks[0]]; len(s.ranks) == 1 && r != nil {
			who += fmt.Sprintf(" (process %d on %s)", r.latest.PID, text(r.latest.Host))
		}
		lines = append(lines, fmt.Sprintf("Look at %s: %s.", who, s.why))
	}
	if lines != nil {
		p.line("")
		p.list("", lines, listedSuspects)
	}
}
