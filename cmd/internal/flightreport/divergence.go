package flightreport

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/varflow/varflow/internal/base/printable"
	"github.com/varflow/varflow/internal/comm/flight"
)

// divergence is a use in which the ranks have not done the same.
type divergence struct {
	use *use // nil if no log has the call
	// lines say what each set of ranks has done.
	lines []string
	// odd are the ranks that differ from most, and why is what is odd about them. There are none if no side has the most.
	odd ranks
	why string
	// isSurvived says that the job went on after it, so that it is not what has ended the job.
	isSurvived bool
}

// conflictIn returns the divergence of a use whose calls do not fit together, or nil.
func conflictIn(u *use) *divergence {
	if u.hasSucceeded() {
		return nil
	}
	// As in the ranks' own verdict, steps come first, since ranks that are out of step may well differ in all else.
	if d := differenceIn(u, "another step", stepOf); d != nil {
		return d
	}
	if d := faultIn(u); d != nil {
		return d
	}
	if u.log.kind != flight.Group {
		return differenceIn(u, "another shape", shapeOf)
	}
	d := differenceIn(u, "another shape", groupCallOf)
	if d != nil {
		d.explainByNextUse()
	}
	if d == nil && u.calls[0].Cause == flight.Mismatch {
		// The entries leave out some of what the ranks compare, such as the counts of an AllToAll.
		d = &divergence{use: u, why: "arguments that do not fit", lines: []string{"the error: " + printable.Line(u.calls[0].Error)}}
	}
	return d
}

// stepOf and shapeOf return "" for a call that gives none.
func stepOf(c call) string {
	if c.Step == nil {
		return ""
	}
	return fmt.Sprint("step ", *c.Step)
}

func shapeOf(c call) string {
	if c.Shape == "" {
		return ""
	}
	return printable.Line(c.Shape)
}

// side is the ranks that have one value.
type side struct {
	value string
	ranks ranks
}

// sidesOf returns the largest side first.
func sidesOf(u *use, valueOf func(call) string) (sides []side) {
	indices := map[string]int{}
	for _, c := range u.calls {
		value := valueOf(c)
		if value == "" {
			continue
		}
		if _, known := indices[value]; !known {
			indices[value], sides = len(sides), append(sides, side{value: value})
		}
		s := &sides[indices[value]]
		s.ranks = append(s.ranks, c.rank)
	}
	slices.SortStableFunc(sides, func(a, b side) int { return len(b.ranks) - len(a.ranks) })
	return sides
}

// listedSides bounds a divergence in which every rank has a value of its own.
const listedSides = 5

func differenceIn(u *use, why string, valueOf func(call) string) *divergence {
	sides := sidesOf(u, valueOf)
	if len(sides) < 2 {
		return nil
	}
	d := &divergence{use: u, why: why, lines: linesOf(sides)}
	if len(sides[0].ranks) > len(sides[1].ranks) {
		d.odd = ranksOf(sides[1:])
	}
	return d
}

func linesOf(sides []side) (lines []string) {
	for _, s := range sides[:min(len(sides), listedSides)] {
		lines = append(lines, fmt.Sprintf("%v: %s", s.ranks, s.value))
	}
	if len(sides) > listedSides {
		lines = append(lines, fmt.Sprintf("%v: %d others", ranksOf(sides[listedSides:]), len(sides)-listedSides))
	}
	return lines
}

func ranksOf(sides []side) ranks {
	var all []ranks
	for _, s := range sides {
		all = append(all, s.ranks)
	}
	return union(all...)
}

// faultIn passes over an input that has failed of a stall, an abort or a loss, which is an effect and no cause.
func faultIn(u *use) *divergence {
	// The rank whose fault it is may not have had the verdict, if another has exited at once on getting it.
	verdict := slices.IndexFunc(u.calls, func(c call) bool { return c.Cause != "" && !c.Cause.EndsAWait() })
	sides := sidesOf(u, func(c call) string {
		if !c.Fault || (verdict < 0 && c.Cause.EndsAWait()) {
			return ""
		}
		return "gave an error in place of data"
	})
	if sides == nil {
		return nil
	}
	d := &divergence{use: u, why: "a failed input", lines: linesOf(sides), odd: sides[0].ranks}
	if verdict >= 0 {
		d.lines = append(d.lines, "the error: "+printable.Line(u.calls[verdict].Error))
	}
	return d
}

// groupCallOf is shapeOf for a group's own calls, which are matched by their order, and so may differ in name too.
func groupCallOf(c call) string {
	if c.Shape == "" {
		return printable.Line(c.Name)
	}
	return printable.Line(c.Name + " (" + c.Shape + ")")
}

// explainByNextUse tells a group's call that is out of place from one that is wrong, if the ranks have gone on.
func (d *divergence) explainByNextUse() {
	u := d.use
	sides := sidesOf(u, groupCallOf)
	first, _ := u.callOf(sides[0].ranks[0])
	other, _ := u.callOf(sides[1].ranks[0])
	if first.Name != other.Name {
		d.why = "another call"
	}
	next := u.log.bySerial[u.serial+1]
	if next == nil {
		return
	}
	goesOnWith := func(rank int, want call) bool {
		c, found := next.callOf(rank)
		return found && groupCallOf(c) == groupCallOf(want)
	}
	switch isAhead, isBehind := goesOnWith(first.rank, other), goesOnWith(other.rank, first); {
	case isAhead && isBehind:
		d.why = "another order"
	case isAhead && d.odd != nil:
		d.why = "a skipped call"
	case isBehind && d.odd != nil:
		d.why = "an extra call"
	}
}

// missingCallsIn returns the divergence of a use that lacks some ranks' calls. instead is a call that one of them waits in, or nil.
func missingCallsIn(w, instead *wait) *divergence {
	made := w.waiters.String() + ": made the call"
	if shape := shapeOf(w.first); shape != "" && !w.first.isOptimizers() {
		made += ", " + shape
	}
	d := &divergence{use: w.use, odd: union(w.missing, w.unready), why: "a missing call", lines: []string{made}}
	if w.missing != nil {
		line := w.missing.String() + ": did not make it"
		if instead != nil {
			d.why = "a skipped call, or another order"
			line += ", and went on to " + nameOf(instead.first)
		}
		d.lines = append(d.lines, line)
	} else {
		d.why = "an input that never came"
	}
	if w.unready != nil {
		d.lines = append(d.lines, w.unready.String()+": pushed it, but it waits for its inputs")
	}
	if w.unknown != nil {
		d.lines = append(d.lines, w.unknown.String()+": no record tells")
	}
	return d
}

// began returns the time of the first call of a use.
func (u *use) began() flight.Time {
	var first flight.Time
	for _, c := range u.calls {
		if t := cmp.Or(c.Pushed, c.Ended); first == 0 || t < first {
			first = t
		}
	}
	return first
}

func (d *divergence) heading() string {
	u := d.use
	if u == nil {
		return "a call that came after a rank had closed: " + d.why
	}
	where := "in " + u.log.title
	if u.log.kind == flight.Group {
		return fmt.Sprintf("call %d %s: %s", u.serial, where, d.why)
	}
	named := u.calls[0]
	if i := slices.IndexFunc(u.calls, func(c call) bool { return c.Step != nil && !d.odd.has(c.rank) }); i >= 0 {
		named = u.calls[i]
	}
	return fmt.Sprintf("%s %s: %s", nameOf(named), where, d.why)
}
