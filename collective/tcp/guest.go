package tcp

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/launch/meetplan"
)

// guestView is the two ends of a guest's connection, as hosts and ports, as the guest sees them.
type guestView struct{ own, dialed string }

func (v guestView) encode() []byte { return []byte(v.own + " " + v.dialed) }

func parseGuestView(data []byte) guestView {
	own, dialed, _ := strings.Cut(string(data), " ")
	return guestView{own, dialed}
}

// welcome is what the hub tells a guest once all have come.
type welcome struct {
	// hubHost is the hub's own address, and outsideHosts are those as which the other ranks see the guest.
	hubHost      string
	outsideHosts []string
}

func (w welcome) encode() []byte { return []byte(w.hubHost + " " + strings.Join(w.outsideHosts, " ")) }

func parseWelcome(data []byte) welcome {
	hubHost, outside, _ := strings.Cut(string(data), " ")
	return welcome{hubHost, strings.Fields(outside)}
}

// unknownHub stands for the hub's rank until it has said which it is.
const unknownHub = -1

// join returns when the hub has said that all ranks have come.
func (m *Meeting) join(ctx context.Context, point *meetingPoint) error {
	if point.plan.Role != meetplan.ByRank {
		m.hub = unknownHub
	}
	conn, _, err := dialAny(ctx, point.targets(), connID{Rank: uint32(m.rank)})
	if err != nil {
		point.plan.TellMet(m.hub)
	}
	switch {
	case err != nil && ctx.Err() == nil:
		return err
	case err != nil && point.plan.Role == meetplan.ByRank:
		return fmt.Errorf("%w; absent ranks: 0, and maybe others", err)
	case err != nil:
		return fmt.Errorf("%w; absent ranks: the first on %s, and maybe others", err, point.host)
	}
	view := guestView{conn.LocalAddr().String(), conn.RemoteAddr().String()}
	send(conn, appendFrame(nil, frameData, view.encode()))
	if err := m.learnHub(ctx, conn); err != nil {
		_ = conn.Close()
		return err
	}
	data, err := m.read(ctx, m.conns[m.hub])
	if err != nil {
		return err
	}
	point.plan.TellMet()
	w := parseWelcome(data)
	m.route = meetplan.Route{Host: hostOf(view.own), OutsideHosts: w.outsideHosts}
	if isLoopback(m.route.Host) {
		m.route.Host = w.hubHost // This rank shares the host of the hub, which knows how the others reach it.
	}
	return nil
}

// learnHub reads the rank at the other end of conn. If it succeeds, it has taken over conn.
func (m *Meeting) learnHub(ctx context.Context, conn net.Conn) error {
	data, err := m.read(ctx, conn)
	if err != nil {
		return err
	}
	hub, err := strconv.Atoi(string(data))
	if err != nil || hub < 0 || hub >= len(m.conns) || hub == m.rank {
		return fmt.Errorf("the rank that holds the meeting gives %q as its number", data)
	}
	m.hub, m.conns[hub] = hub, conn
	return nil
}

func (m *Meeting) swapAsGuest(ctx context.Context, mine []byte) (all [][]byte, err error) {
	m.tell(appendFrame(nil, frameData, mine))
	all = make([][]byte, len(m.conns))
	for rank := range all {
		if all[rank], err = m.read(ctx, m.conns[m.hub]); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// read returns the next data from the hub.
func (m *Meeting) read(ctx context.Context, conn net.Conn) ([]byte, error) {
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(expired) })()
	waiting := fmt.Sprintf("waiting for rank %d", m.hub)
	if m.hub == unknownHub {
		waiting = fmt.Sprintf("waiting for the rank at %s", conn.RemoteAddr())
	}
	for {
		switch kind, payload, err := readFrame(conn); {
		case err != nil && ctx.Err() != nil:
			return nil, fmt.Errorf("%w; %s", context.Cause(ctx), waiting)
		case err != nil && m.hub == unknownHub:
			return nil, fmt.Errorf("the rank at %s left during start-up: %w", conn.RemoteAddr(), err)
		case err != nil:
			return nil, leftEarly(m.hub, err)
		case kind == frameError:
			return nil, backend.DecodeError(payload)
		case kind == frameWaiting:
			waiting = string(payload)
		default:
			return payload, nil
		}
	}
}
