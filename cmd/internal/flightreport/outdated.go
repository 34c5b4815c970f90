package flightreport

import (
	"slices"
	"time"
)

// sameTrouble is how far apart the ranks' records of one trouble may be.
const sameTrouble = 5 * time.Second

// noteOutdated finds the ranks whose records are of some earlier trouble. Such a record is old, and a use has succeeded for
// which it has no call. Age alone would not do, since the hosts' clocks may differ, and a rank that hangs writes no more.
// The record of the rank that was lost need not be old, since it is taken for that rank's last word.
func (j *job) noteOutdated(l *sharedLog, lost int) {
	succeeded := slices.DeleteFunc(slices.Clone(l.uses), func(u *use) bool { return !u.hasSucceeded() })
	for rank, own := range l.copies {
		r := j.ranks[rank]
		if own.hasJoined || (rank != lost && j.written.Sub(r.latest.Written) < sameTrouble) {
			continue
		}
		r.isOutdated = r.isOutdated || slices.ContainsFunc(succeeded, func(u *use) bool {
			c, found := u.callOf(rank)
			return u.serial > own.Serial && (!found || c.Offered == 0)
		})
	}
}
