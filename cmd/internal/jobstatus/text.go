package jobstatus

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/varflow/varflow/internal/base/printable"
	"github.com/varflow/varflow/status/live"
)

// These keep a job of any size on one screen.
const (
	maxRows      = 16
	maxNotes     = 4 // of each kind
	maxNameBytes = 60
)

// WriteText writes a table with a row for all ranks that are alike, and then what stands out.
func (j *Job) WriteText(w io.Writer) error {
	ranks := j.ranks()
	var text strings.Builder
	fmt.Fprintf(&text, "%s\n\n", j.headline(ranks))
	j.writeTable(&text, ranks)
	if notes := j.notes(ranks); len(notes) > 0 {
		fmt.Fprintf(&text, "\n%s\n", strings.Join(notes, "\n"))
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func (j *Job) headline(ranks []*rank) string {
	line := count(j.Size, "rank", "ranks")
	if j.Size == 0 {
		line = count(len(ranks), "process with no rank", "processes with no rank")
	}
	if j.View > 0 {
		line += fmt.Sprint(" in view ", j.View)
	}
	var steps []int
	for _, r := range ranks {
		if step := r.step(); step != nil {
			steps = append(steps, *step)
		}
	}
	switch {
	case len(steps) == 0:
		return line
	case slices.Min(steps) == slices.Max(steps):
		return fmt.Sprintf("%s, at step %d", line, steps[0])
	}
	return fmt.Sprintf("%s, at steps %d to %d", line, slices.Min(steps), slices.Max(steps))
}

// likeness is what the ranks of a row share.
type likeness struct {
	step, state, wait string
	isAwaited         bool
	hasRank           bool
}

type row struct {
	likeness
	numbers []int
	longest time.Duration
	isGone  bool
}

func (j *Job) rows(ranks []*rank) (rows []*row) {
	byLikeness := map[likeness]*row{}
	add := func(number int, l likeness, age time.Duration, isGone bool) {
		_, l.isAwaited = slices.BinarySearch(j.Awaited, number)
		l.hasRank = number != noRank
		if byLikeness[l] == nil {
			byLikeness[l] = &row{likeness: l, isGone: isGone}
			rows = append(rows, byLikeness[l])
		}
		r := byLikeness[l]
		r.numbers, r.longest = append(r.numbers, number), max(r.longest, age)
	}
	for _, r := range ranks {
		l, age := r.describe()
		add(r.number, l, age, r.isSilent())
	}
	for _, number := range j.Absent {
		add(number, likeness{step: "-", state: "absent", wait: "-"}, 0, true)
	}
	// The rows that explain a hang must not be among those that are left out.
	urgent := slices.DeleteFunc(slices.Clone(rows), func(r *row) bool { return !r.isAwaited && !r.isGone })
	return append(urgent, slices.DeleteFunc(rows, func(r *row) bool { return r.isAwaited || r.isGone })...)
}

func (r *rank) describe() (l likeness, age time.Duration) {
	l = likeness{step: "-", state: string(live.StateOpen), wait: "-"}
	switch {
	case r.process.notAdmitted:
		l.state = "not asked"
	case r.isSilent():
		l.state = "no answer"
	case r.unusual() != nil:
		l.state = name(string(r.unusual().State))
	}
	if step := r.step(); step != nil {
		l.step = strconv.Itoa(*step)
	}
	if update := r.longUpdate(); update != nil {
		l.wait, age = name(update.Name)+" (running)", r.age(update)
	} else if w := r.ownWait(); w != nil {
		l.wait, age = name(w.Name), r.age(w)
		if w.Phase == live.PhaseTransferring {
			l.wait += " (transferring)"
		}
	} else if op := r.op(); op != nil {
		l.wait, age = fmt.Sprintf("op %s (%s)", name(op.Name), name(string(op.Phase))), r.age(op)
	}
	return l, age
}

func (j *Job) writeTable(text *strings.Builder, ranks []*rank) {
	rows := j.rows(ranks)
	table := tabwriter.NewWriter(text, 0, 0, 3, ' ', 0)
	lines := []string{"RANKS\tSTEP\tSTATE\tFOR\tWAITS FOR"}
	for _, r := range rows[:min(len(rows), maxRows)] {
		who, age := listRanks(r.numbers), "-"
		if !r.hasRank {
			who = count(len(r.numbers), "process", "processes")
		}
		if r.longest >= time.Second {
			age = duration(r.longest)
		}
		lines = append(lines, strings.Join([]string{who, r.step, r.state, age, r.wait}, "\t"))
	}
	_, _ = io.WriteString(table, strings.Join(lines, "\n")+"\n") // A Builder does not fail.
	_ = table.Flush()
	more := 0
	for _, r := range rows[min(len(rows), maxRows):] {
		more += len(r.numbers)
	}
	if more > 0 {
		fmt.Fprintf(text, "and %d more, which --json has\n", more)
	}
}

func (j *Job) notes(ranks []*rank) []string {
	var awaited, silent, failed, former []string
	for _, r := range ranks {
		if _, isAwaited := slices.BinarySearch(j.Awaited, r.number); isAwaited && r.isCurrent && r.process.Status != nil {
			awaited = append(awaited, fmt.Sprintf("%s: %s", r.who(), r.occupation()))
		}
		if s := r.unusual(); s != nil && s.Error != "" {
			failed = append(failed, fmt.Sprintf("%s: its %s has failed: %s", r.who(), noun(s.Kind), printable.Line(s.Error)))
		}
	}
	for i := range j.Processes {
		switch p := &j.Processes[i]; {
		case p.Former:
			former = append(former, fmt.Sprintf("no longer in the job (%s): %s", p.where(), printable.Line(p.Err)))
		case p.Status == nil:
			silent = append(silent, fmt.Sprintf("%s: %s", p.who(), printable.Line(p.Err)))
		}
	}
	var unreadable []string
	for _, err := range j.Unreadable {
		unreadable = append(unreadable, printable.Line(err))
	}
	return slices.Concat(j.verdict(ranks), firstNotes(awaited), firstNotes(silent), j.absence(), firstNotes(failed), j.straggling(), firstNotes(former), firstNotes(unreadable))
}

func (j *Job) verdict(ranks []*rank) []string {
	switch {
	case !j.Hung:
		return nil
	case len(j.Cycle) > 0:
		heading := fmt.Sprintf("the waits of %s form a cycle: see whether they make the same calls, in the same order", printable.Ranks(j.Cycle))
		return append([]string{heading}, firstNotes(j.callsInCycle(ranks))...)
	case len(j.Awaited) == 0:
		return []string{"the ranks wait, and none is known to hold the others up: see whether they have made the same calls"}
	}
	return []string{"the others wait for " + printable.Ranks(j.Awaited)}
}

// callsInCycle has a line for each call at which some ranks of the cycle wait.
func (j *Job) callsInCycle(ranks []*rank) (lines []string) {
	var calls []string
	waiters := map[string][]int{}
	for _, r := range ranks {
		if _, isInCycle := slices.BinarySearch(j.Cycle, r.number); isInCycle && r.isCurrent && r.ownWait() != nil {
			call := r.ownWait().Name
			if waiters[call] == nil {
				calls = append(calls, call)
			}
			waiters[call] = append(waiters[call], r.number)
		}
	}
	for _, call := range calls {
		lines = append(lines, fmt.Sprintf("  %s: at %s", printable.Ranks(waiters[call]), name(call)))
	}
	return lines
}

func (j *Job) absence() []string {
	if len(j.Absent) == 0 {
		return nil
	}
	return []string{printable.Ranks(j.Absent) + ": no process, so not yet started, finished, or with another folder"}
}

func (j *Job) straggling() []string {
	if len(j.Stragglers) == 0 || j.Uses == 0 {
		return nil
	}
	share := func(s live.Straggler) float64 { return 100 * float64(s.CameLast) / float64(j.Uses) }
	worst := j.Stragglers[0]
	line := fmt.Sprintf("straggler: rank %d came last to %.0f%% of %s", worst.Rank, share(worst), count(int(j.Uses), "use", "uses"))
	if len(j.Stragglers) > 1 {
		line += fmt.Sprintf(", and rank %d to %.0f%%", j.Stragglers[1].Rank, share(j.Stragglers[1]))
		if worst.CameLast < 2*j.Stragglers[1].CameLast { // Some rank is last most often in any job.
			line = "no clear " + line
		}
	}
	return []string{line}
}

// occupation says what a rank does while the others wait for it.
func (r *rank) occupation() string {
	op := r.op()
	switch update := r.longUpdate(); {
	case update != nil:
		return fmt.Sprintf("its server has been running %s for %s", name(update.Name), duration(r.age(update)))
	case r.waitsOnlyAhead() && (op == nil || op.Phase == live.PhaseAsync):
		return "it has yet to make the call: it is in its own code, or waits for " + name(r.ownWait().Name)
	case op == nil:
		return "it has no op pending, so its own code has yet to make the call"
	}
	what := "op " + strconv.Quote(op.Name)
	if op.Site != "" {
		what += " (" + printable.Name(op.Site) + ")"
	}
	switch age := duration(r.age(op)); op.Phase {
	case live.PhaseRunning:
		return fmt.Sprintf("its engine has been running %s for %s", what, age)
	case live.PhaseAsync:
		return fmt.Sprintf("its engine has waited for the done of %s for %s", what, age)
	default:
		return fmt.Sprintf("%s has waited for a worker for %s", what, age)
	}
}

func (r *rank) who() string {
	if r.number == noRank {
		return r.process.who()
	}
	return fmt.Sprintf("rank %d (%s)", r.number, r.process.where())
}

func (p *Process) who() string {
	if len(p.Ranks) == 0 {
		return fmt.Sprintf("a process with no rank (%s)", p.where())
	}
	return fmt.Sprintf("%s (%s)", printable.Ranks(p.Ranks), p.where())
}

func (p *Process) where() string { return fmt.Sprintf("pid %d on %s", p.PID, name(p.Host)) }

func noun(kind live.Kind) string {
	if kind == live.KindElastic {
		return "elastic job"
	}
	return name(string(kind))
}

// firstNotes keeps the notes of one kind from filling the screen.
func firstNotes(notes []string) []string {
	if more := len(notes) - maxNotes; more > 1 {
		return append(notes[:maxNotes], fmt.Sprintf("and %d more such", more))
	}
	return notes
}

// listRanks is for the table, whose heading has the word already.
func listRanks(numbers []int) string {
	_, list, _ := strings.Cut(printable.Ranks(numbers), " ")
	return list
}

func count(n int, one, several string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", several)
}

func duration(d time.Duration) string { return d.Truncate(time.Second).String() }

// name keeps a user's text from breaking the table, or speaking to the terminal.
func name(text string) string { return printable.Name(printable.Shorten(text, maxNameBytes)) }
