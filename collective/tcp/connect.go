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

// connect makes a connection that has yet to go through the handshake.
func (c *credentials) connect(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil || c.tls == nil {
		return conn, err
	}
	return tls.Client(conn, c.tls), nil
}

var errSilent = errors.New("it takes the connection but says nothing, so it is another program, or busy, or differs in VARFLOW_TLS")

// silenceTime is how long a listener must have said nothing for that to be worth telling.
const silenceTime = 100 * time.Millisecond

// awaitGreeting makes a connection, and goes through the part of the handshake that commits neither end to it.
func (c *credentials) awaitGreeting(ctx context.Context, address string) (net.Conn, *greeting, error) {
	conn, err := c.connect(ctx, address)
	if err != nil {
		return nil, nil, err
	}
	connected := time.Now()
	g := new(greeting)
	err = guarded(ctx, conn, func() error { return g.read(conn) })
	if err != nil && ctx.Err() != nil && time.Since(connected) > silenceTime {
		return nil, nil, errSilent
	}
	return conn, g, err
}

// probe makes one attempt at a connection and its handshake, only to learn the listener's verdict.
func (c *credentials) probe(ctx context.Context, address string, id connID) error {
	conn, err := c.connect(ctx, address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	return guarded(ctx, conn, func() error { return c.introduce(conn, id) })
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}

func portOf(address net.Addr) int {
	socket, _ := address.(*net.TCPAddr)
	return socket.Port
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

// unconnected returns the ranks from first on that have no connection.
func unconnected(conns []net.Conn, first int) (ranks []int) {
	for rank := first; rank < len(conns); rank++ {
		if conns[rank] == nil {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// absent lists ranks for an error.
func absent(ranks []int) string {
	const limit = 32
	var listed []string
	for _, rank := range ranks[:min(len(ranks), limit)] {
		listed = append(listed, strconv.Itoa(rank))
	}
	if len(ranks) > limit {
		return fmt.Sprintf("absent ranks: %s and %d more", strings.Join(listed, ", "), len(ranks)-limit)
	}
	return "absent ranks: " + strings.Join(listed, ", ")
}
