package flightreport

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/comm/flight"
)

type logID struct {
	id   string
	kind flight.Kind
}

func idOf(l *flight.LogRecord) logID { return logID{l.ID, l.Kind} }

// sharedLog is the copies that the ranks have of one log.
type sharedLog struct {
	logID
	title   string
	members ranks
	copies  map[int]*logCopy // by rank

	// These are only for the kinds that are matched.
	uses     []*use // those that are decided first, by serial
	bySerial map[int]*use
	// lastSuccessOf has, for each name, the serial of the last use that has succeeded.
	lastSuccessOf map[string]int
}

// logCopy is one rank's.
type logCopy struct {
	*flight.LogRecord
	hasJoined bool
	// lastSuccess is when it made the last call that has succeeded.
	lastSuccess flight.Time
	// lastSuccessEnded is when the last such call to end did so.
	lastSuccessEnded flight.Time
}

// use is the calls of all ranks that meet, or were to.
type use struct {
	log    *sharedLog
	serial int    // 0 if no rank has seen it decided
	calls  []call // by rank
}

type call struct {
	rank int
	*flight.Entry
}

func (c call) isJoin() bool { return c.Shape == flight.JoinShape }

// isOptimizers tells whether it is the call by which a horovod.Optimizer compares its settings, which no user has made.
func (c call) isOptimizers() bool { return strings.HasPrefix(c.Name, agree.OptimizerStep) }

// sharedLogs returns the logs of a job in a fixed order, with their uses.
func (j *job) sharedLogs() []*sharedLog {
	byID := map[logID]*sharedLog{}
	var everyone ranks
	for rank := range j.size {
		everyone = append(everyone, rank)
	}
	for _, rank := range j.recorded() {
		logs := j.ranks[rank].latest.Logs
		for i := range logs {
			id := idOf(&logs[i])
			if byID[id] == nil {
				byID[id] = &sharedLog{logID: id, members: everyone, copies: map[int]*logCopy{}}
				if logs[i].Ranks != nil {
					byID[id].members = slices.Sorted(slices.Values(logs[i].Ranks))
				}
			}
			byID[id].copies[rank] = newLogCopy(&logs[i])
		}
	}
	logs := slices.SortedFunc(maps.Values(byID), func(a, b *sharedLog) int {
		return cmp.Or(cmp.Compare(a.id, b.id), cmp.Compare(a.kind, b.kind))
	})
	giveTitles(logs, j.size)
	lost, _ := j.lost()
	for _, l := range logs {
		if l.kind.IsMatched() {
			l.align()
			j.noteSuccesses(l)
			j.noteOutdated(l, lost)
		}
	}
	return logs
}

func (j *job) noteSuccesses(l *sharedLog) {
	l.lastSuccessOf = map[string]int{}
	for _, u := range l.uses {
		if u.serial != 0 && u.hasSucceeded() {
			l.lastSuccessOf[u.calls[0].Name] = u.serial
		}
	}
	for rank, own := range l.copies {
		r := j.ranks[rank]
		r.lastSuccess, r.lastSuccessEnded = max(r.lastSuccess, own.lastSuccess), max(r.lastSuccessEnded, own.lastSuccessEnded)
	}
}

func newLogCopy(record *flight.LogRecord) *logCopy {
	c := &logCopy{LogRecord: record}
	for i := range record.Entries {
		switch e := &record.Entries[i]; {
		case e.State == flight.Done:
			c.lastSuccess, c.lastSuccessEnded = max(c.lastSuccess, e.Pushed), max(c.lastSuccessEnded, e.Ended)
		case e.Shape == flight.JoinShape:
			c.hasJoined = true // A join that has failed lasts for good.
		}
	}
	return c
}

// holders returns the ranks that have a copy, in order.
func (l *sharedLog) holders() ranks { return slices.Sorted(maps.Keys(l.copies)) }

// align lines the entries up. One that has a serial goes by that. A rank's k-th undecided call of a name belongs to the k-th
// use of that name that the rank has not seen decided, which another rank may have.
func (l *sharedLog) align() {
	l.bySerial = map[int]*use{}
	serialsOf := map[string][]int{}
	for _, rank := range l.holders() {
		entries := l.copies[rank].Entries
		for i := range entries {
			e := &entries[i]
			if e.Serial == 0 {
				continue
			}
			u := l.bySerial[e.Serial]
			if u == nil {
				u = &use{log: l, serial: e.Serial}
				l.bySerial[e.Serial], l.uses = u, append(l.uses, u)
				serialsOf[e.Name] = append(serialsOf[e.Name], e.Serial)
			}
			u.calls = append(u.calls, call{rank, e})
		}
	}
	slices.SortFunc(l.uses, func(a, b *use) int { return cmp.Compare(a.serial, b.serial) })
	for _, serials := range serialsOf {
		slices.Sort(serials)
	}

	undecided := map[string][]*use{}
	for _, rank := range l.holders() {
		own, earlier := l.copies[rank], map[string]int{}
		for i := range own.Entries {
			e := &own.Entries[i]
			if e.Serial != 0 {
				continue
			}
			serials := serialsOf[e.Name]
			seen, _ := slices.BinarySearch(serials, own.Serial+1)
			k := seen + earlier[e.Name]
			earlier[e.Name]++
			var u *use
			switch beyond := k - len(serials); {
			case beyond < 0:
				u = l.bySerial[serials[k]]
			case beyond < len(undecided[e.Name]):
				u = undecided[e.Name][beyond]
			default:
				u = &use{log: l}
				undecided[e.Name], l.uses = append(undecided[e.Name], u), append(l.uses, u)
			}
			u.calls = append(u.calls, call{rank, e})
		}
	}
	for _, u := range l.uses {
		slices.SortStableFunc(u.calls, func(a, b call) int { return cmp.Compare(a.rank, b.rank) })
	}
}

func (u *use) callOf(rank int) (c call, found bool) {
	if i, found := slices.BinarySearchFunc(u.calls, rank, func(c call, rank int) int { return cmp.Compare(c.rank, rank) }); found {
		return u.calls[i], true
	}
	return call{}, false
}

func (u *use) hasSucceeded() bool {
	return slices.ContainsFunc(u.calls, func(c call) bool { return c.State == flight.Done })
}
