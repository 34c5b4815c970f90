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

	"github.com/varflow/varflow/internal/base/shortage"
	"github.com/varflow/varflow/internal/launch/meetplan"
)

// meetingPoint is where a hub may listen and its guests look for it.
type meetingPoint struct {
	host, port  string
	plan        meetplan.Plan
	credentials *credentials
}

var errHubExists = errors.New("another process of this job listens there, so two of them have the same rank")

// probeTimeout is how long a hub waits to learn who holds its port. Most programs wait for their client to speak first.
// Where a job may rightly have two hubs, one that gave up on the other would split it, so they are more patient.
func (p *meetingPoint) probeTimeout() time.Duration {
	if p.plan.Role == meetplan.Hub {
		return 3 * time.Second
	}
	return 500 * time.Millisecond
}

// listen takes the first port that is free, and returns the credentials that go with it.
func (p *meetingPoint) listen(ctx context.Context) (net.Listener, *credentials, error) {
	if p.plan.Listener != nil {
		return p.plan.Listener, p.credentials, nil
	}
	host := p.host
	if !isOwnAddress(host) {
		host = "" // A host's name often resolves late, or to loopback, and the address of a service or NAT cannot be bound.
	}
	var busy []error
	for _, d := range p.doors() {
		listener, err := listenAt(ctx, host, d.port)
		if err == nil || shortage.Is(err) {
			return listener, d.credentials, err
		}
		if d.heldByThisJob(ctx, host, p.probeTimeout()) {
			return nil, nil, fmt.Errorf("%w: %w", err, errHubExists)
		}
		busy = append(busy, err)
	}
	if len(busy) == 1 {
		return nil, nil, busy[0]
	}
	return nil, nil, fmt.Errorf("%w; the spare ports %v cannot be used either: set VARFLOW_ADDR", busy[0], p.plan.SparePorts)
}

// door is one of a meeting's ports, with the credentials that go with it.
type door struct {
	port        string
	credentials *credentials
}

// doors lists the first port, and then the spare ones.
//
// The credentials of a spare port make the first port a part of the job's name. Two jobs that differ in nothing else, as
// those of torchrun do by default, then cannot join each other there.
func (p *meetingPoint) doors() []door {
	doors := []door{{p.port, p.credentials}}
	for _, port := range p.plan.SparePorts {
		doors = append(doors, door{strconv.Itoa(port), p.credentials.renamed(p.port)})
	}
	return doors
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

// heldByThisJob asks the holder of a port for a connection that no hub expects. Only one that has this job's name,
// size and secret gets as far as to say so.
func (d door) heldByThisJob(ctx context.Context, host string, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := d.credentials.probe(ctx, net.JoinHostPort(host, d.port), connID{Rank: math.MaxUint32})
	return errors.Is(err, refusedDuplicate)
}

// targets lists the places where the hub may be, the likeliest first.
func (p *meetingPoint) targets() []target {
	refusesAtFirstPort := isRefusal
	if len(p.plan.SparePorts) > 0 {
		refusesAtFirstPort = func(err error) bool { return isRefusalByOwnJob(err) || isOtherProtocol(err) }
	}
	var targets []target
	for _, host := range append([]string{p.host}, p.plan.OtherHosts...) {
		for i, d := range p.doors() {
			final := isRefusalByOwnJob
			if i == 0 {
				final = refusesAtFirstPort
			}
			targets = append(targets, target{net.JoinHostPort(host, d.port), d.credentials, final})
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
