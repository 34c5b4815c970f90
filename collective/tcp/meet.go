package tcp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/shortage"
	"github.com/varflow/varflow/internal/launch/meetplan"
	"github.com/varflow/varflow/internal/sched/recording"
)

// A meeting has one rank that listens, the hub, and the others are its guests. After the handshake they send frames:
//
//	hub:   its rank
//	guest: its own address, and the one that it has dialed
//	hub:   once all have come, a host for a guest that has only seen loopback, and the hosts as which others see the guest
//
// In each Swap the guests then send their data, and the hub answers with that of all ranks. The hub reads all its
// connections at all times, so that it notices a guest's death whichever rank it is waiting for.

// Meeting is the ranks of a job, connected to one of them while they start.
type Meeting struct {
	rank, hub int
	conns     []net.Conn // by rank: on the hub those to all guests, and on a guest only that to the hub
	route     meetplan.Route

	ended context.Context // its cause is what later calls return
	end   context.CancelCauseFunc

	inbox   chan delivery // of the hub
	readers sync.WaitGroup
}

var errMeetingClosed = errors.New("the meeting is closed")

// Meet has rank 0 listen at address, a host and a port, and the others connect to it. They may start in any order.
// It returns when all have come. If ctx ends first, the error lists the absent ranks. It ignores job.Swap.
//
// Rank 0 listens on all its interfaces if the host is a name, or an address that is not its own, such as a service's.
func Meet(ctx context.Context, address string, job backend.Job) (*Meeting, error) {
	if err := recording.Forbid(ctx, "tcp.Meet"); err != nil {
		return nil, err
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("the meeting point: %w", err)
	}
	if job.Rank < 0 || job.Rank >= job.Size {
		return nil, fmt.Errorf("rank %d of %d", job.Rank, job.Size)
	}
	state := meetplan.Of(ctx)
	for _, host := range append([]string{host}, state.Plan.OtherHosts...) {
		if err := needSecret(job.Network, host); err != nil {
			return nil, err
		}
	}
	c, err := newCredentials(job.Network, job.Size, nil)
	if err != nil {
		return nil, err
	}
	if host == "" || host == "localhost" {
		host = "127.0.0.1"
	}
	m := &Meeting{rank: job.Rank, conns: make([]net.Conn, job.Size)}
	m.ended, m.end = context.WithCancelCause(context.Background())
	if err := m.attend(ctx, &meetingPoint{host: host, port: port, plan: state.Plan, credentials: c}); err != nil {
		return nil, m.fail(err)
	}
	state.Route = m.route
	return m, nil
}

func (m *Meeting) attend(ctx context.Context, point *meetingPoint) error {
	isHub := point.plan.Role == meetplan.Hub || (point.plan.Role == meetplan.ByRank && m.rank == 0)
	if !isHub {
		return m.join(ctx, point)
	}
	listener, c, err := point.listen(ctx)
	switch {
	case errors.Is(err, errHubExists) && point.plan.Role == meetplan.Hub:
		// Two components of a heterogeneous Slurm job can each have a first task on one node.
		return m.join(ctx, point)
	case err != nil:
		return fmt.Errorf("rank %d cannot open the meeting: %w", m.rank, shortage.Explain(err))
	}
	err = m.gather(ctx, listener, c, &point.plan)
	if err != nil && ctx.Err() != nil && net.ParseIP(point.host) != nil && !isOwnAddress(point.host) {
		return fmt.Errorf("%w; %s is not an address of rank %d, so it has to be forwarded there", err, point.host, m.rank)
	}
	return err
}

// Host returns the address through which this rank has reached the others, for Network.Host.
func (m *Meeting) Host() string { return m.route.Host }

// Swap is a Job.Swap.
func (m *Meeting) Swap(ctx context.Context, mine []byte) (all [][]byte, err error) {
	if err := recording.Forbid(ctx, "Meeting.Swap"); err != nil {
		return nil, err
	}
	switch {
	case m.ended.Err() != nil:
		return nil, context.Cause(m.ended)
	case len(mine) > backend.MaxSwapBytes:
		err = fmt.Errorf("rank %d has %d bytes of start-up data: the limit is %d", m.rank, len(mine), backend.MaxSwapBytes)
	case m.rank == m.hub:
		all, err = m.swapAsHub(ctx, slices.Clone(mine))
	default:
		all, err = m.swapAsGuest(ctx, mine)
	}
	if err != nil {
		return nil, m.fail(err)
	}
	return all, nil
}

// leftEarly is the error for a connection of the meeting that has ended.
func leftEarly(rank int, err error) error {
	return backend.Lost(rank, fmt.Errorf("it left during start-up: %w", err))
}

// tell writes to every connection.
func (m *Meeting) tell(frames []byte) {
	for _, conn := range m.conns {
		if conn != nil {
			send(conn, frames)
		}
	}
}

// send ignores a connection that is broken, which is noticed when it is read.
func send(conn net.Conn, frames []byte) {
	_ = conn.SetWriteDeadline(time.Now().Add(handshakeTimeout))
	_, _ = conn.Write(frames)
}

func (m *Meeting) fail(err error) error {
	m.Close(err)
	return err
}

// Close ends this rank's part in the meeting. A cause that is not nil fails the other ranks' calls.
func (m *Meeting) Close(cause error) {
	if cause == nil {
		m.end(errMeetingClosed)
	} else {
		m.end(cause)
		m.tell(appendFrame(nil, frameError, backend.EncodeError(cause)))
	}
	closeAll(m.conns)
	m.readers.Wait()
}
