package tcp

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/varflow/varflow/internal/base/shortage"
)

// target is an address at which a rank may be listening.
type target struct {
	address     string
	credentials *credentials
	// final tells whether an error from there ends the search, since the rank will not be found elsewhere.
	final func(error) bool
}

// isRefusal tells whether something has answered, and will not have this rank.
func isRefusal(err error) bool {
	_, refused := errors.AsType[verdict](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	return refused || plain
}

const (
	// redialDelay is short beside a job's start, and long enough not to flood a name server.
	redialDelay = 50 * time.Millisecond
	// The first target is nearly always the right one, so the others are tried later and less often.
	headStart       = 100 * time.Millisecond
	slowRedialDelay = 500 * time.Millisecond
)

// search dials several targets at once, since a wrong one may keep a dialer waiting for ever. Several may also lead to the
// same listener, which accepts a connection only once. So those that have been greeted take turns to finish the handshake.
type search struct {
	id   connID
	stop context.CancelCauseFunc

	turnMu  sync.Mutex
	conn    net.Conn
	address string // of conn
}

var errFound = errors.New("another address has answered")

// dialAny connects to a rank, and keeps trying until it listens, its name resolves, or ctx ends. It returns the address of
// the target that has answered.
func dialAny(ctx context.Context, targets []target, id connID) (net.Conn, string, error) {
	searching, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	s := &search{id: id, stop: stop}
	failures := make([]error, len(targets))
	var dialers sync.WaitGroup
	dialers.Go(func() { failures[0] = s.keepDialing(searching, targets[0], 0, redialDelay) })
	for i := 1; i < len(targets); i++ {
		dialers.Go(func() { failures[i] = s.keepDialing(searching, targets[i], headStart, slowRedialDelay) })
	}
	dialers.Wait()

	switch {
	case s.conn != nil:
		return s.conn, s.address, nil
	case ctx.Err() == nil:
		return nil, "", context.Cause(searching)
	}
	var reports []string
	for i, failure := range failures {
		if failure != nil {
			reports = append(reports, fmt.Sprintf("%s (%v)", targets[i].address, failure))
		}
	}
	return nil, "", fmt.Errorf("%w: no answer from %s", context.Cause(ctx), strings.Join(reports, ", nor from "))
}

// keepDialing returns when the search has ended, with the last reason why t has failed, or nil if it was never tried.
func (s *search) keepDialing(ctx context.Context, t target, delay, longestDelay time.Duration) (last error) {
	for {
		if delay > 0 {
			select {
			case <-time.After(delay):
			case <-ctx.Done():
				return last
			}
		}
		err := s.try(ctx, t)
		if last == nil || ctx.Err() == nil || errors.Is(err, errSilent) {
			last = err
		}
		if shortage.Is(err) || t.final(err) {
			s.stop(fmt.Errorf("cannot join %s: %w", t.address, shortage.Explain(err)))
		}
		if ctx.Err() != nil {
			return last
		}
		delay = min(2*delay+time.Millisecond, longestDelay)
	}
}

// try makes one attempt, and ends the search if that succeeds.
func (s *search) try(ctx context.Context, t target) error {
	conn, g, err := t.credentials.awaitGreeting(ctx, t.address)
	if err != nil {
		return err
	}
	// The turn has no time limit, since a listener that is slow to answer may have accepted the connection already.
	s.turnMu.Lock()
	defer s.turnMu.Unlock()
	if ctx.Err() != nil {
		_ = conn.Close()
		return context.Cause(ctx)
	}
	if err := guarded(ctx, conn, func() error { return t.credentials.answerGreeting(conn, g, s.id) }); err != nil {
		return err
	}
	s.conn, s.address = conn, t.address
	s.stop(errFound)
	return nil
}
