package flightreport

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/varflow/varflow/internal/comm/flight"
)

// job is the records of one attempt or view.
type job struct {
	jobID
	view    int
	written time.Time // of its last record
	ranks   map[int]*rank
}

// rank is all that one rank has written.
type rank struct {
	// latest tells what the rank is doing. It also gets the failed entries that only earlier records have.
	latest *flight.Record
	// troubles are all its records, without their logs.
	troubles []flight.Record
	// isOutdated says that the rank has gone on since its latest record, which so tells nothing of its end.
	isOutdated bool
	// lastSuccess is when it made the last call that has succeeded in a log that is matched.
	lastSuccess flight.Time
	// lastSuccessEnded is when the last such call to end did so.
	lastSuccessEnded flight.Time
}

func (j *job) add(record *flight.Record) {
	j.view = max(j.view, record.View)
	if record.Written.After(j.written) {
		j.written = record.Written
	}
	r := j.ranks[record.Rank]
	switch {
	case r == nil || record.Started.After(r.latest.Started):
		// Only jobs with no id have two processes of one rank. The later one is taken.
		r = &rank{latest: record}
		j.ranks[record.Rank] = r
	case record.Started.Before(r.latest.Started):
		return
	case record.Number > r.latest.Number:
		keepFailures(record, r.latest)
		r.latest = record
	default:
		keepFailures(r.latest, record)
	}
	trouble := *record
	trouble.Logs = nil
	r.troubles = append(r.troubles, trouble)
}

// keepFailures gives a record the failed entries of an earlier one that have left its rings.
func keepFailures(later, earlier *flight.Record) {
	logs := map[logID]*flight.LogRecord{}
	for i := range later.Logs {
		logs[idOf(&later.Logs[i])] = &later.Logs[i]
	}
	for i := range earlier.Logs {
		log := logs[idOf(&earlier.Logs[i])]
		if log == nil {
			continue
		}
		for _, e := range earlier.Logs[i].Entries {
			if e.Cause != "" {
				log.Entries = append(log.Entries, e)
			}
		}
		slices.SortStableFunc(log.Entries, func(a, b flight.Entry) int { return cmp.Compare(a.Call, b.Call) })
		log.Entries = slices.CompactFunc(log.Entries, func(a, b flight.Entry) bool { return a.Call == b.Call })
	}
}

// recorded returns the ranks that have records, in order.
func (j *job) recorded() ranks { return slices.Sorted(maps.Keys(j.ranks)) }

// isCurrent tells whether a rank has a record that shows what it was last doing.
func (j *job) isCurrent(rank int) bool { return j.ranks[rank] != nil && !j.ranks[rank].isOutdated }

// firstTrouble returns the earliest record that has one of some causes, or of any if none is given. It may return nil.
func (j *job) firstTrouble(causes ...flight.Cause) (first *flight.Record) {
	for _, number := range j.recorded() {
		troubles := j.ranks[number].troubles
		for i := range troubles {
			isWanted := len(causes) == 0 || slices.Contains(causes, troubles[i].Cause)
			if isWanted && (first == nil || troubles[i].Written.Before(first.Written)) {
				first = &troubles[i]
			}
		}
	}
	return first
}

// lost returns the rank whose loss was the first loss or abort, and the record that tells of it. That is nil if there is none.
func (j *job) lost() (rank int, news *flight.Record) {
	if end := j.firstTrouble(flight.Abort, flight.Loss); end != nil && end.Cause == flight.Loss && end.Blamed != nil {
		return *end.Blamed, end
	}
	return -1, nil
}

// closer returns the lost rank if it has closed in good order, and otherwise -1.
func (j *job) closer() int {
	if rank, news := j.lost(); news != nil && orderlyLoss.MatchString(news.Reason) {
		return rank
	}
	return -1
}

var orderlyLoss = regexp.MustCompile(`rank lost: it closed its (group|horovod session|kvstore)$`)

// hasStalled tells whether a call was waiting when its rank wrote a record for a stall.
func (r *rank) hasStalled(e *flight.Entry) bool {
	return e.Cause == flight.Stall || slices.ContainsFunc(r.troubles, func(t flight.Record) bool {
		isStall := t.Cause == flight.StallWarning || t.Cause == flight.Stall
		return isStall && e.Offered != 0 && e.Offered <= timeOf(t.Written)
	})
}

// waited returns how long a call has waited for other ranks. Both times are of one rank's clock.
func (r *rank) waited(e *flight.Entry) time.Duration {
	return between(e.Offered, cmp.Or(e.Ended, timeOf(r.latest.Written)))
}

func timeOf(t time.Time) flight.Time { return flight.Time(t.UnixMilli()) }

func between(from, to flight.Time) time.Duration {
	return time.Duration(max(to-from, 0)) * time.Millisecond
}
