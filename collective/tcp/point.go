package tcp

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/varflow/varflow/internal/rendezvous"
	"github.com/varflow/varflow/internal/shortage"
)

// meetingPoint is where a hub may listen and its guests look for it.
type meetingPoint struct {
	host, port  string
	plan        rendezvous.Plan
	credentials *credentials
}

var errHubExists = errors.New("another process of this job listens there, so two of them have the same rank")

// probeTimeout is how long a hub waits to learn who holds its port. Most programs wait for their client to speak first.
const probeTimeout = 500 * time.Millisecond

// listen takes the first port that is free, and returns the credentials that go with it.
func (p *meetingPoint) listen(ctx context.Context) (net.Listener, *credentials, error) {
	host := p.host
	if !isOwnAddress(host) {
		host = "" // A host's name often resolves late, or to loopback, and the address of a service or NAT cannot be bound.
	}
	listener, firstErr := listenAt(ctx, host, p.port)
	if firstErr == nil || shortage.Is(firstErr) || len(p.plan.SparePorts) == 0 {
		return listener, p.credentials, firstErr
	}
	if p.heldByThisJob(ctx, host) {
		return nil, nil, fmt.Errorf("%w: %w", firstErr, errHubExists)
	}
	for _, port := range p.plan.SparePorts {
		if listener, err := listenAt(ctx, host, strconv.Itoa(port)); err == nil {
			return listener, p.spareCredentials(), nil
		}
	}
	return nil, nil, fmt.Errorf("%w, and so are the spare ports %v: set VARFLOW_ADDR", firstErr, p.plan.SparePorts)
}

func listenAt(ctx context.Context, host, port string) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, port))
}

func isOwnAddress(host string) bool {
	ip := net.ParseIP(host)
	if ip == nil {
		return false
	}
	if ip.IsLoopback() || ip.IsUnspecified() {
		return true
	}
	own, err := net.InterfaceAddrs()
	if err != nil {
		return true // To listen there then either works or says why not.
	}
	return slices.ContainsFunc(own, func(address net.Addr) bool {
		network, ok := address.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}

// heldByThisJob asks the holder of the first port for a connection that no hub expects. Only one that has this job's name,
// size and secret gets as far as to say so.
func (p *meetingPoint) heldByThisJob(ctx context.Context, host string) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := p.credentials.dialOnce(ctx, net.JoinHostPort(host, p.port), connID{Rank: math.MaxUint32})
	return errors.Is(err, refusedDuplicate)
}

// spareCredentials make the first port a part of the job's name. Two jobs that differ in nothing else, as those of
// torchrun do by default, then cannot join each other at a spare port.
func (p *meetingPoint) spareCredentials() *credentials {
	return p.credentials.renamed(p.port)
}

// targets lists the places where the hub may be, the likeliest first.
func (p *meetingPoint) targets() []target {
	refusesAtFirstPort := isRefusal
	if len(p.plan.SparePorts) > 0 {
		refusesAtFirstPort = func(err error) bool { return isRefusalByOwnJob(err) || isOtherProtocol(err) }
	}
	var targets []target
	for _, host := range append([]string{p.host}, p.plan.OtherHosts...) {
		targets = append(targets, target{net.JoinHostPort(host, p.port), p.credentials, refusesAtFirstPort})
		for _, port := range p.plan.SparePorts {
			targets = append(targets, target{net.JoinHostPort(host, strconv.Itoa(port)), p.spareCredentials(), isRefusalByOwnJob})
		}
	}
	return targets
}

// isRefusalByOwnJob tells whether the listener has this job's name, so that there is no point in looking further.
func isRefusalByOwnJob(err error) bool {
	return errors.Is(err, refusedSize) || errors.Is(err, refusedSecret) || errors.Is(err, refusedDuplicate)
}

// isOtherProtocol tells whether the listener is a rank of varflow with another version, or without TLS. Its job is unknown.
func isOtherProtocol(err error) bool {
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return strings.HasPrefix(magic, string(plain.RecordHeader[:]))
	}
	return errors.Is(err, refusedVersion)
}
