package flightreport

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/varflow/varflow/internal/base/printable"
)

// These bound a report. Whatever comes later mostly follows from what is listed.
const listedDivergences, listedWaits, listedSuspects, listedOthers = 3, 10, 5, 5

// printer builds the text of a report.
type printer struct{ strings.Builder }

func (p *printer) line(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

// list gives the first of some lines, and counts the rest.
func (p *printer) list(indent string, lines []string, most int) {
	for _, line := range lines[:min(len(lines), most)] {
		p.line("%s%s", indent, line)
	}
	if len(lines) > most {
		p.line("%sand %d more", indent, len(lines)-most)
	}
}

func (all *jobs) report() string {
	var p printer
	sorted := all.latestFirst()
	a := analyse(sorted[0])
	suspects := a.suspects()
	p.overview(a.job)
	p.divergences(a.divergences)
	p.waits(a.waits, suspects)
	p.suspects(a.job, suspects)
	if suspects == nil && len(a.waits) > 0 && a.hasOnlyHarmlessWaits() {
		p.line("\nNo rank is known to be stuck: the job was getting on with other calls when it wrote these records.")
	}

	var others, unread []string
	for _, j := range sorted[1:] {
		others = append(others, fmt.Sprintf("%s, until %s", j.title(), stamp(j.written)))
	}
	if others != nil {
		p.line("\nEarlier jobs have records too. To read one, give its files, flight-JOB-*.json:")
		p.list("  ", others, listedOthers)
	}
	for _, err := range all.unread {
		unread = append(unread, printable.Line(err.Error()))
	}
	if unread != nil {
		p.line("\nThese files are left out:")
		p.list("  ", unread, listedOthers)
	}
	return p.String()
}

func (j *job) title() string {
	title := "Job " + printable.Line(cmp.Or(j.id, "with no id"))
	if j.view != 0 {
		title += fmt.Sprint(", view ", j.view)
	}
	if j.size == 1 {
		return title + ", of 1 rank"
	}
	return fmt.Sprintf("%s, of %d ranks", title, j.size)
}

func stamp(t time.Time) string { return t.Format("2006-01-02 15:04:05 -0700") }

func (p *printer) overview(j *job) {
	p.line("%s", j.title())
	first := j.firstTrouble()
	p.line("The first record is rank %d's, at %s: %s", first.Rank, stamp(first.Written), printable.Line(first.Reason))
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

func (p *printer) divergences(all []*divergence) {
	if len(all) == 0 {
		p.line("\nThe records show no divergence.")
		return
	}
	p.line("\nThe ranks first diverged at %s", all[0].heading())
	p.list("  ", all[0].lines, len(all[0].lines))
	if all[0].isSurvived {
		p.line("  the job went on after it")
	}
	fatal := slices.IndexFunc(all, func(d *divergence) bool { return !d.isSurvived })
	var later []string
	for i, d := range all {
		switch {
		case i == 0 || i == fatal:
		case d.odd == nil:
			later = append(later, d.heading())
		default:
			later = append(later, fmt.Sprintf("%s, on %v", d.heading(), d.odd))
		}
	}
	if later != nil {
		p.line("Later they diverged at:")
		p.list("  ", later, listedDivergences)
	}
	if fatal > 0 {
		p.line("The job did not go on after %s", all[fatal].heading())
		p.list("  ", all[fatal].lines, len(all[fatal].lines))
	}
}

// waits gives one line for all waits among the same ranks, and begins with those for a suspect.
func (p *printer) waits(all []*wait, suspects []suspect) {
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

func (p *printer) suspects(j *job, suspects []suspect) {
	var lines []string
	for _, s := range suspects {
		who := s.ranks.String()
		if r := j.ranks[s.ranks[0]]; len(s.ranks) == 1 && r != nil {
			who += fmt.Sprintf(" (process %d on %s)", r.latest.PID, printable.Line(r.latest.Host))
		}
		lines = append(lines, fmt.Sprintf("Look at %s: %s.", who, s.why))
	}
	if lines != nil {
		p.line("")
		p.list("", lines, listedSuspects)
	}
}
