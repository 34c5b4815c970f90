package tcp

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/varflow/varflow/collective/backend"
)

const (
	// idlePolls is how often a call finds nothing to move before it goes to sleep, which takes about 100 µs.
	// A peer that is running answers sooner than the network poller could wake this rank.
	idlePolls = 150
	// A call that has moved much waits longer, by one poll for every bytesPerPoll, since its peer has as much to copy.
	bytesPerPoll = 256
	maxIdlePolls = 2000
)

func (e *end) Exchange(ctx context.Context, sends, recvs []backend.Message) error {
	e.calls.RLock()
	defer e.calls.RUnlock()
	if err := e.monitor.Err(e.job.Rank); err != nil {
		return err
	}
	lanes := make([]*lane, 0, 16)
	add := func(l *lane, data []byte) {
		if l.messages = append(l.messages, data); len(l.messages) == 1 {
			lanes = append(lanes, l)
		}
	}
	for _, m := range sends {
		add(&e.peers[m.Peer].send, m.Data)
	}
	for _, m := range recvs {
		add(&e.peers[m.Peer].recv, m.Data)
	}
	for _, l := range lanes {
		l.frame()
		if l.conn == nil {
			e.connectLane(l)
		}
	}
	defer func() {
		for _, l := range lanes {
			l.reset()
		}
	}()

	failed, err := poll(ctx, lanes)
	if err == nil {
		failed, err = finish(ctx, lanes)
	}
	if err != nil {
		return e.explain(ctx, failed, err)
	}
	return nil
}

// poll moves data on this goroutine, for as long as it flows.
func poll(ctx context.Context, lanes []*lane) (failed *lane, err error) {
	patience := idlePolls
	for idle, open := 0, true; open && idle < patience && ctx.Err() == nil; idle++ {
		open = false
		for _, l := range lanes {
			if len(l.rest) == 0 || l.try == nil {
				continue
			}
			n, err := l.try()
			if err = cmp.Or(err, l.moved(n)); err != nil {
				return l, err
			}
			if open = open || len(l.rest) > 0; n > 0 {
				idle, patience = 0, min(patience+n/bytesPerPoll, maxIdlePolls)
			}
		}
		if idle%8 == 7 {
			runtime.Gosched()
		}
	}
	return nil, nil
}

// finish blocks on the lanes that are left, each in a goroutine. The first to fail interrupts the others.
func finish(ctx context.Context, lanes []*lane) (*lane, error) {
	var open []*lane
	for _, l := range lanes {
		if len(l.rest) > 0 {
			open = append(open, l)
		}
	}
	if len(open) == 0 {
		return nil, nil
	}
	return block(ctx, open)
}

func block(ctx context.Context, open []*lane) (failed *lane, err error) {
	var first sync.Once
	fail := func(l *lane, cause error) {
		first.Do(func() {
			failed, err = l, cause
			for _, l := range open {
				l.interrupt()
			}
		})
	}
	stop := context.AfterFunc(ctx, func() { fail(open[0], context.Cause(ctx)) })
	run := func(l *lane) {
		if err := l.finish(); err != nil {
			fail(l, err)
		}
	}
	var others sync.WaitGroup
	for _, l := range open[1:] {
		others.Go(func() { run(l) })
	}
	run(open[0])
	others.Wait()
	stop()
	first.Do(func() {}) // waits for a fail that is under way, and keeps a later one from touching the lanes
	return failed, err
}

// noticeDelay is how long a rank whose socket has failed waits for the monitor to give a better reason.
const noticeDelay = 2 * lingerTime

// explain turns the error of a socket into that of the call. A peer's goodbye may arrive after its data connection
// has ended.
func (e *end) explain(ctx context.Context, l *lane, err error) error {
	if own := e.monitor.Err(e.job.Rank); own != nil || errors.Is(err, errLength) {
		return cmp.Or(own, err)
	}
	select {
	case <-e.monitor.Left(l.peer):
		return e.monitor.Err(l.peer)
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(noticeDelay):
		return cmp.Or(e.monitor.Err(l.peer), backend.Lost(l.peer, err))
	}
}
