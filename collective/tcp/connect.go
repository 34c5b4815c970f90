package tcp

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/varflow/varflow/collective/backend"
)

// expired is a deadline that interrupts a connection's blocked calls.
var expired = time.Unix(1, 0)

// guarded runs talk, and closes conn if that fails or ctx ends first.
func guarded(ctx context.Context, conn net.Conn, talk func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := talk()
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = conn.Close()
	}
	return err
}

// redialDelay is short beside a job's start, and long enough not to flood a name server.
const redialDelay = 50 * time.Millisecond

// dial connects to a rank, and keeps trying until it listens, its name resolves, or ctx ends.
func (c *credentials) dial(ctx context.Context, address string, id connID) (net.Conn, error) {
	var last error
	for delay := time.Millisecond; ; delay = min(2*delay, redialDelay) {
		conn, err := c.dialOnce(ctx, address, id)
		if err == nil {
			return conn, nil
		}
		_, refused := errors.AsType[verdict](err)
		_, plain := errors.AsType[tls.RecordHeaderError](err)
		if refused || plain {
			return nil, fmt.Errorf("cannot join %s: %w", address, err)
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: no answer from %s: %v", context.Cause(ctx), address, last) //nolint:errorlint // only the cause is for errors.Is
		}
	}
}

// dialOnce makes one attempt at a connection and its handshake.
func (c *credentials) dialOnce(ctx context.Context, address string, id connID) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	if c.tls != nil {
		conn = tls.Client(conn, c.tls)
	}
	if err := guarded(ctx, conn, func() error { return c.introduce(conn, id) }); err != nil {
		return nil, err
	}
	return conn, nil
}

func isLoopback(host string) bool {
	ip := net.ParseIP(host)
	return host == "" || host == "localhost" || (ip != nil && ip.IsLoopback())
}

func needSecret(n backend.Network, host string) error {
	if n.Secret == "" && !isLoopback(host) {
		return fmt.Errorf("%s is not a loopback address, so the job needs a secret: set VARFLOW_SECRET on every rank", host)
	}
	return nil
}

func closeAll(conns []net.Conn) {
	for _, conn := range conns {
		if conn != nil {
			_ = conn.Close()
		}
	}
}

// absent lists the ranks from first on that have no connection.
func absent(conns []net.Conn, first int) string {
	const listed = 32
	var ranks []string
	for rank := first; rank < len(conns); rank++ {
		if conns[rank] == nil {
			ranks = append(ranks, strconv.Itoa(rank))
		}
	}
	if len(ranks) > listed {
		return fmt.Sprintf("absent ranks: %s and %d more", strings.Join(ranks[:listed], ", "), len(ranks)-listed)
	}
	return "absent ranks: " + strings.Join(ranks, ", ")
}
