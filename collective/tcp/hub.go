package tcp

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/launch/meetplan"
)

const (
	// rosterDelay gathers the arrivals of which the hub tells those who are waiting.
	rosterDelay = 50 * time.Millisecond
	// lateGuestTime is how long a hub whose meeting has failed waits for the next absent rank, to tell it why.
	lateGuestTime = 3 * time.Second
)

// delivery is a guest's next data, or the reason why none will come.
type delivery struct {
	rank int
	data []byte
	err  error
}

// gather takes over listener, and returns when all guests have come.
func (m *Meeting) gather(ctx context.Context, listener net.Listener, c *credentials, plan *meetplan.Plan) error {
	m.hub, m.inbox = m.rank, make(chan delivery)
	var ids []connID
	for rank := range m.conns {
		if rank != m.rank {
			ids = append(ids, connID{Rank: uint32(rank)})
		}
	}
	expected := expect(ids)
	defer expected.discard()
	acceptor := startAcceptor(listener, c, len(m.conns), expected.claim)
	defer acceptor.close()

	views, err := m.awaitGuests(ctx, expected, acceptor)
	plan.TellMet(m.unconnectedGuests()...)
	if err != nil {
		m.Close(err) // This also frees the descriptors that the late guests need.
		turnAway(ctx, expected, len(m.unconnectedGuests()), err)
		return err
	}
	m.findOwnRoute(views)
	m.welcomeGuests(views)
	return nil
}

// awaitGuests returns, by rank, how each guest sees its connection.
func (m *Meeting) awaitGuests(ctx context.Context, expected *expectedConns, acceptor *acceptor) ([]guestView, error) {
	views := make([]guestView, len(m.conns))
	var roster <-chan time.Time
	for missing := len(m.conns) - 1; missing > 0; {
		select {
		case a := <-expected.accepted:
			m.admit(int(a.id.Rank), a.conn)
		case d := <-m.inbox:
			if d.err != nil && !backend.BlameOf(d.err).Lost {
				return nil, fmt.Errorf("rank %d has stopped waiting: %w", d.rank, d.err)
			} else if d.err != nil {
				return nil, d.err
			}
			views[d.rank] = parseGuestView(d.data)
			missing--
			if roster == nil {
				roster = time.After(rosterDelay)
			}
		case <-roster:
			roster = nil
			m.tell(appendFrame(nil, frameWaiting, []byte(absent(m.guestsWithoutView(views)))))
		case err := <-acceptor.starved:
			if len(m.unconnectedGuests()) > 0 {
				return nil, &backend.RankError{Rank: m.rank, Err: fmt.Errorf("cannot admit all %d ranks to the meeting: %w", len(m.conns), err)}
			}
		case <-ctx.Done():
			return nil, fmt.Errorf("%w; %s", context.Cause(ctx), absent(m.guestsWithoutView(views)))
		}
	}
	return views, nil
}

// guestsWithoutView are those that have not connected, or have stopped right after that.
func (m *Meeting) guestsWithoutView(views []guestView) (ranks []int) {
	for rank, view := range views {
		if rank != m.rank && view == (guestView{}) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

func (m *Meeting) unconnectedGuests() []int {
	return slices.DeleteFunc(unconnected(m.conns, 0), func(rank int) bool { return rank == m.rank })
}

// admit reads a guest's connection until it or the meeting ends.
func (m *Meeting) admit(rank int, conn net.Conn) {
	m.conns[rank] = conn
	send(conn, appendFrame(nil, frameData, []byte(strconv.Itoa(m.rank))))
	m.readers.Go(func() {
		for d := (delivery{rank: rank}); d.err == nil; {
			switch kind, payload, err := readFrame(conn); {
			case err != nil:
				d.err = leftEarly(rank, err)
			case kind == frameError:
				d.err = backend.DecodeError(payload)
			default:
				d.data = payload
			}
			select {
			case m.inbox <- d:
			case <-m.ended.Done():
				return
			}
		}
	})
}

// turnAway tells late guests why the meeting has failed. They would otherwise wait for a hub that is gone, and blame it.
func turnAway(ctx context.Context, expected *expectedConns, late int, cause error) {
	for range late {
		select {
		case a := <-expected.accepted:
			// To close a socket with unread data could discard what it has yet to send.
			_ = a.conn.SetReadDeadline(time.Now().Add(lateGuestTime))
			_, _, _ = readFrame(a.conn)
			send(a.conn, appendFrame(nil, frameError, backend.EncodeError(cause)))
			_ = a.conn.Close()
		case <-time.After(lateGuestTime):
			return
		case <-ctx.Done():
			return
		}
	}
}

// findOwnRoute compares the two views of each connection, which differ where an address has been translated on the way.
func (m *Meeting) findOwnRoute(views []guestView) {
	for rank, conn := range m.conns {
		if conn == nil {
			continue
		}
		if isLoopback(m.route.Host) {
			m.route.Host = hostOf(conn.LocalAddr().String())
		}
		if dialed := views[rank].dialed; dialed != conn.LocalAddr().String() {
			m.route.Port = portOf(conn.LocalAddr())
			m.route.Forwarded = appendAlias(m.route.Forwarded, dialed)
			m.route.OutsideHosts = appendAlias(m.route.OutsideHosts, hostOf(dialed))
		}
	}
}

// welcomeGuests tells each guest how the others see it.
func (m *Meeting) welcomeGuests(views []guestView) {
	for rank, conn := range m.conns {
		if conn == nil {
			continue
		}
		var outside []string
		own, seen := hostOf(views[rank].own), hostOf(conn.RemoteAddr().String())
		if own == m.route.Host || isLoopback(own) {
			outside = slices.Clone(m.route.OutsideHosts) // The guest is on the hub's host.
		}
		if seen != own {
			outside = appendAlias(outside, seen)
		}
		send(conn, appendFrame(nil, frameData, welcome{m.route.Host, outside}.encode()))
	}
}

// maxAliases bounds the addresses that are tried for one rank. Guests that each dial a tunnel of their own report many.
const maxAliases = 4

func appendAlias(aliases []string, alias string) []string {
	if alias == "" || len(aliases) == maxAliases || slices.Contains(aliases, alias) {
		return aliases
	}
	return append(aliases, alias)
}

func (m *Meeting) swapAsHub(ctx context.Context, mine []byte) ([][]byte, error) {
	all := make([][]byte, len(m.conns))
	all[m.rank] = mine
	awaited := slices.Clone(m.conns)
	waiting := func() string {
		return fmt.Sprintf("waiting for rank %d", slices.IndexFunc(awaited, func(conn net.Conn) bool { return conn != nil }))
	}
	// The guests only know that they wait for the hub, and should not blame it if their time runs out first.
	roster := time.NewTicker(time.Second)
	defer roster.Stop()
	for missing := len(all) - 1; missing > 0; {
		select {
		case d := <-m.inbox:
			if d.err != nil {
				return nil, d.err
			}
			all[d.rank], awaited[d.rank] = d.data, nil
			missing--
		case <-roster.C:
			m.tell(appendFrame(nil, frameWaiting, []byte(waiting())))
		case <-m.ended.Done():
			return nil, context.Cause(m.ended)
		case <-ctx.Done():
			return nil, fmt.Errorf("%w; %s", context.Cause(ctx), waiting())
		}
	}
	var frames []byte
	for _, data := range all {
		frames = appendFrame(frames, frameData, data)
	}
	m.tell(frames)
	return all, nil
}
