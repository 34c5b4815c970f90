package tcp

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/varflow/varflow/internal/rendezvous"
)

// card is what a rank tells the others at the start.
type card struct {
	peerTimeout time.Duration
	// nonce makes the credentials of this family differ from those of any other in the job.
	nonce string
	// addresses may lead to the rank's listener. The first is the one that the rank knows as its own.
	addresses []string
}

func (c card) encode() []byte {
	return fmt.Appendf(nil, "%d %s %s", c.peerTimeout, c.nonce, strings.Join(c.addresses, " "))
}

func parseCard(data []byte) (card, error) {
	fields := strings.Fields(string(data))
	if len(fields) < 3 {
		return card{}, fmt.Errorf("it has %d fields: want at least 3", len(fields))
	}
	nanoseconds, err := strconv.ParseInt(fields[0], 10, 64)
	if err != nil {
		return card{}, err
	}
	return card{time.Duration(nanoseconds), fields[1], fields[2:]}, nil
}

// listenForPeers opens a rank's listener at host, and returns the addresses for its card.
func listenForPeers(ctx context.Context, host string) (net.Listener, []string, error) {
	route := rendezvous.Of(ctx).Route
	if route.Host != host {
		route = rendezvous.Route{} // The user has chosen another interface than that of the meeting.
	}
	if len(route.Forwarded) > 0 {
		// The port of the meeting may be the only one that is forwarded to this rank, and is free again by now.
		if listener, err := listenAt(ctx, host, strconv.Itoa(route.Port)); err == nil {
			return listener, slices.Concat([]string{listener.Addr().String()}, route.Forwarded), nil
		}
	}
	listener, err := listenAt(ctx, host, "0")
	if err != nil {
		return nil, nil, err
	}
	addresses := []string{listener.Addr().String()}
	for _, outside := range route.OutsideHosts {
		addresses = append(addresses, net.JoinHostPort(outside, strconv.Itoa(portOf(listener.Addr()))))
	}
	return listener, addresses, nil
}
