//go:build linux || darwin

package mpi

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/varflow/varflow/collective/backend"
)

// chunkBytes keeps a count within a C int.
const chunkBytes = 1 << 30

// request is a transfer that MPI has been given. MPI writes to it, so it lives on the heap.
type request struct {
	handle handle
	done   int32
	peer   int
	number int64 // of a receive, among those from its peer; 0 for a send
}

var requestLists = sync.Pool{New: func() any { return new([]request) }}

func (p *process) check(r *request) error {
	return p.call(p.test, uintptr(unsafe.Pointer(&r.handle)), uintptr(unsafe.Pointer(&r.done)), p.noStatus)
}

func (g *group) Exchange(ctx context.Context, sends, recvs []backend.Message) error {
	g.calls.Add(1)
	defer g.calls.Add(-1)
	list, _ := requestLists.Get().(*[]request)
	defer requestLists.Put(list)
	*list = (*list)[:0]
	if err := g.begin(list, sends, recvs); err != nil {
		return err
	}

	var failure error
	var pace pace
	for open := *list; len(open) > 0; {
		if err := g.check(&open[0]); err != nil {
			g.endJob(err)
		}
		if open[0].done != 0 {
			open, pace.polls = open[1:], 0
			continue
		}
		if pace.wait() && failure == nil {
			if failure = g.obstacle(ctx, open); failure != nil {
				g.giveUp(ctx, failure, open)
			}
		}
	}
	runtime.KeepAlive(sends)
	runtime.KeepAlive(recvs)
	return failure
}

// begin starts all the transfers of a call, or none.
func (g *group) begin(list *[]request, sends, recvs []backend.Message) error {
	g.starting.Lock()
	defer g.starting.Unlock()
	if err := g.broken(); err != nil {
		return err
	}
	for _, m := range sends {
		if left := g.peers[m.Peer].left.Load(); left != nil {
			return g.causeAfter(left)
		}
	}
	start := func(f function, m backend.Message, count *atomic.Int64, receive bool) {
		for first := true; first || len(m.Data) > 0; first = false {
			n, r := min(len(m.Data), chunkBytes), request{peer: m.Peer}
			if number := count.Add(1); receive {
				r.number = number
			}
			*list = append(*list, r)
			err := g.call(f, uintptr(address(m.Data)), uintptr(n), g.bytes, uintptr(m.Peer), uintptr(g.tag()), g.comm,
				uintptr(unsafe.Pointer(&(*list)[len(*list)-1].handle)))
			if m.Data = m.Data[n:]; err != nil {
				g.endJob(err)
			}
		}
	}
	for _, m := range sends {
		start(g.isend, m, &g.peers[m.Peer].sent, false)
	}
	for _, m := range recvs {
		start(g.irecv, m, &g.peers[m.Peer].received, true)
	}
	return nil
}

// obstacle returns the reason why some of the open transfers will never end, or nil. A send to a rank that has left
// does end, since that rank drops it.
func (g *group) obstacle(ctx context.Context, open []request) error {
	if err := cmp.Or(g.broken(), context.Cause(ctx)); err != nil {
		return err
	}
	for _, r := range open {
		if left := g.peers[r.peer].left.Load(); left != nil && r.number > left.Sent {
			return g.causeAfter(left)
		}
	}
	return nil
}

// giveUp cancels the receives. A send cannot be cancelled, so its receiver has to hear that it is to drop it.
func (g *group) giveUp(ctx context.Context, failure error, open []request) {
	sending := false
	for i := range open {
		if sending = sending || open[i].number == 0; open[i].number != 0 {
			if err := g.call(g.cancel, uintptr(unsafe.Pointer(&open[i].handle))); err != nil {
				g.endJob(err)
			}
		}
	}
	if sending && ctx.Err() != nil {
		g.Abort(&backend.RankError{Rank: g.self, Err: fmt.Errorf("%w: %w", backend.ErrAborted, failure)})
	}
}

// pace spaces the polls of one call: at full speed while a running peer would answer, and then with naps of a
// sixteenth of the time waited, so that a rank that waits for long burns little.
type pace struct {
	polls int
	since time.Time
}

const (
	// busyTime outlasts a nap. Otherwise two ranks could take turns to fall asleep while they wait for each other.
	busyTime   = 3 * time.Millisecond
	longestNap = 2 * time.Millisecond
	// pollsPerLook spares most polls the clock and the scheduler.
	pollsPerLook = 32
)

// wait tells whether it is time to look for a reason to give up.
func (p *pace) wait() bool {
	switch p.polls++; {
	case p.polls == pollsPerLook:
		p.since = time.Now()
	case p.polls%pollsPerLook != 0:
		return false
	case time.Since(p.since) < busyTime:
		runtime.Gosched()
	default:
		time.Sleep(min(time.Since(p.since)/16, longestNap))
	}
	return true
}
