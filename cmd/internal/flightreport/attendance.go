package flightreport

import "github.com/varflow/varflow/internal/comm/flight"

// attendance sorts the members of a log by their part in one use. A rank whose entry has left its ring is in no list.
type attendance struct {
	waiting []call
	// missing ranks have not made the call, unready ones have but lack its inputs, and unknown ones have no record that tells.
	missing, unready, unknown ranks
	// isOver says that the ranks that waited have given up, and gone on with success.
	isOver bool
}

func (a *attendance) lacking() ranks { return union(a.missing, a.unready, a.unknown) }

// attendanceOf returns nil if no rank waits in the use, or has given up waiting.
func (j *job) attendanceOf(u *use) *attendance {
	a := &attendance{isOver: true}
	for _, c := range u.calls {
		isWaiting := c.State.IsPending() || (c.State == flight.Failed && c.Cause.EndsAWait())
		if isWaiting && c.Offered != 0 && j.isCurrent(c.rank) {
			a.waiting = append(a.waiting, c)
			a.isOver = a.isOver && c.Cause == flight.Stall && c.Ended < u.log.copies[c.rank].lastSuccess
		}
	}
	if a.waiting == nil {
		return nil
	}
	isJoin := a.waiting[0].isJoin()
	for _, rank := range u.log.members {
		c, found := u.callOf(rank)
		switch own := u.log.copies[rank]; {
		case !j.isCurrent(rank):
			a.unknown = append(a.unknown, rank)
		case found && c.Pushed != 0 && (c.Offered == 0 || c.State == flight.Missed):
			a.unready = append(a.unready, rank)
		case found && c.State == flight.Missed:
			a.missing = append(a.missing, rank)
		case found:
		case own != nil && own.hasJoined && !isJoin:
		case own == nil || u.serial == 0 || u.serial > own.Serial:
			a.missing = append(a.missing, rank)
		}
	}
	if u.hasSucceeded() {
		// All ranks have come, whatever their records say, which were not all written at one instant.
		a.missing, a.unready = nil, nil
		if a.unknown == nil {
			return nil
		}
	}
	return a
}
