package tcp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/shortage"
)

// mesh makes one rank's connections in the first group.
//
// A rank that has died or failed looks to its peers like one that is slow to connect. So while they connect, the ranks
// keep swapping statuses through the job, until all have finished or one has failed. A death fails the swap itself.
type mesh struct {
	family *family
	job    backend.Job
	cards  []card
	conns  [channels][]net.Conn // by rank
}

// A status is one of these bytes. An encoded error follows statusFailed.
const (
	statusConnecting = iota
	statusConnected
	statusFailed
)

const (
	statusPeriod = 200 * time.Millisecond
	// statusGrace lets a dialer's status, which names the address that it cannot reach, come before any other time-out.
	statusGrace = 2 * time.Second
	// parallelDials keeps the waits for addresses that do not answer from adding up.
	parallelDials = 16
)

// connect fails on all ranks or on none. After a failure, conns has the connections that were made.
func (m *mesh) connect(ctx context.Context) error {
	for channel := range m.conns {
		m.conns[channel] = make([]net.Conn, m.job.Size)
	}
	connecting, stop := context.WithCancel(ctx)
	finished := make(chan struct{})
	var failure error
	go func() {
		defer close(finished)
		failure = m.connectOwn(connecting)
	}()
	defer func() {
		stop()
		<-finished
	}()

	for {
		status := []byte{statusConnecting}
		select {
		case <-finished:
			status = []byte{statusConnected}
			if failure != nil {
				status = append([]byte{statusFailed}, backend.EncodeError(failure)...)
			}
		case <-time.After(statusPeriod):
		}
		if connected, err := m.swapStatuses(ctx, status); connected || err != nil {
			return err
		}
	}
}

// swapStatuses tells whether all ranks are connected, or returns the failure of the lowest rank that has one.
func (m *mesh) swapStatuses(ctx context.Context, mine []byte) (connected bool, err error) {
	ctx, cancel := m.withTimeout(ctx, statusGrace)
	defer cancel()
	statuses, err := m.job.Swap(ctx, mine)
	if err != nil {
		return false, err
	}
	connected = true
	for rank, status := range statuses {
		switch {
		case len(status) == 0:
			return false, malformed(rank, errors.New("its status is empty"))
		case status[0] == statusFailed:
			return false, backend.DecodeError(status[1:])
		case status[0] != statusConnected:
			connected = false
		}
	}
	return connected, nil
}

func (m *mesh) withTimeout(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	deadline := time.Now().Add(m.job.PeerTimeout).Add(grace) // The sum of the two durations might overflow.
	return context.WithDeadlineCause(ctx, deadline, fmt.Errorf("no connection in %v", m.job.PeerTimeout))
}

func (m *mesh) connectOwn(ctx context.Context) error {
	steps, ctx := errgroup.WithContext(ctx)
	steps.SetLimit(1 + parallelDials)
	steps.Go(func() error { return m.acceptHigher(ctx) })
	dialing, cancel := m.withTimeout(ctx, 0)
	defer cancel()
	for lower := range m.job.Rank {
		steps.Go(func() error { return m.blameDial(lower, m.dialLower(dialing, lower)) })
	}
	return steps.Wait()
}

// dialLower finds out which of a rank's addresses works from here, and keeps it for all later connections.
func (m *mesh) dialLower(ctx context.Context, lower int) error {
	for channel := range m.conns {
		addresses := m.cards[lower].addresses
		var targets []target
		for _, address := range addresses {
			// Where a rank has several addresses, some lead to other hosts, whose refusals mean nothing.
			final := func(err error) bool { return len(addresses) == 1 && isRefusal(err) }
			targets = append(targets, target{address, m.family.credentials, final})
		}
		conn, address, err := dialAny(ctx, targets, connID{firstGroupID, uint32(m.job.Rank), uint32(channel), uint32(lower)})
		if err != nil {
			return err
		}
		m.conns[channel][lower] = conn
		m.cards[lower].addresses = []string{address}
	}
	return nil
}

func (m *mesh) blameDial(lower int, err error) error {
	switch {
	case err == nil:
		return nil
	case shortage.Is(err):
		return &backend.RankError{Rank: m.job.Rank, Err: fmt.Errorf("tcp: cannot connect to rank %d: %w", lower, err)}
	}
	return backend.Lost(lower, fmt.Errorf("rank %d cannot reach it: %w", m.job.Rank, err))
}

func (m *mesh) acceptHigher(ctx context.Context) error {
	ctx, cancel := m.withTimeout(ctx, statusGrace)
	defer cancel()
	for range channels * (m.job.Size - 1 - m.job.Rank) {
		select {
		case a := <-m.family.startup.accepted:
			m.conns[a.id.Channel][a.id.Rank] = a.conn
		case err := <-m.family.acceptor.starved:
			return &backend.RankError{Rank: m.job.Rank, Err: fmt.Errorf("tcp: cannot accept the connections of the other ranks: %w", err)}
		case <-ctx.Done():
			missing := unconnected(m.conns[controlChannel], m.job.Rank+1)
			return &backend.RankError{Rank: m.job.Rank, Err: fmt.Errorf("%w; %s", context.Cause(ctx), absent(missing))}
		}
	}
	return nil
}

// addresses returns, by rank, where to dial in a split, which may put the ranks in another order. Of the addresses of a
// higher rank, which have not been tried, the likeliest is the one from which it has connected.
func (m *mesh) addresses() [][]string {
	all := make([][]string, m.job.Size)
	for rank, c := range m.cards {
		all[rank] = c.addresses
		if rank <= m.job.Rank {
			continue
		}
		seen := hostOf(m.conns[controlChannel][rank].RemoteAddr().String())
		if i := slices.IndexFunc(c.addresses, func(address string) bool { return hostOf(address) == seen }); i > 0 {
			all[rank][0], all[rank][i] = all[rank][i], all[rank][0]
		}
	}
	return all
}
