package collective

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/launcher"
)

// Config sets [Init] up. The zero value is a good default. A field that is left empty is taken from the environment
// variable named beside it.
type Config struct {
	// Backend (VARFLOW_BACKEND) is "mpi", "shm", "tcp" or the name of a plugin. "" chooses: mpi under an MPI launcher,
	// shm if all ranks share a host, and otherwise tcp.
	Backend string

	// Strict makes it an error to have no launcher. The default is a group of one.
	Strict bool

	// RankOrder (VARFLOW_RANK_ORDER) turns MPI's own reductions off, so that sums have the same bits as elsewhere.
	RankOrder bool

	// Addr (VARFLOW_ADDR) is the host and port at which the ranks meet rank 0. The default is the launcher's.
	Addr string

	// Interface (VARFLOW_INTERFACE) is the name or the IP address of the interface on which tcp listens.
	// The default is the one through which the rank has reached the meeting point.
	Interface string

	// Secret (VARFLOW_SECRET) is the same on all ranks, and is needed anywhere but on loopback. Make it long and random.
	Secret string

	// TLS (VARFLOW_TLS) encrypts the meeting and the tcp back end. It needs Secret, and no certificates.
	TLS bool

	// StartTimeout (VARFLOW_START_TIMEOUT) is how long to wait for the other ranks to start. 0 means 5 minutes.
	StartTimeout time.Duration

	// PeerTimeout (VARFLOW_PEER_TIMEOUT) is how long a rank may be stopped or cut off before it is lost. 0 means 30 s on
	// tcp, and no limit on shm. Where the ranks differ, both back ends take the shortest.
	PeerTimeout time.Duration
}

const (
	defaultStartTimeout = 5 * time.Minute
	shortestTimeout     = 10 * time.Millisecond
)

func (c Config) withEnvironment() (Config, error) {
	text := func(s string) (string, error) { return s, nil }
	err := errors.Join(
		fill(&c.Backend, "VARFLOW_BACKEND", text), fill(&c.Addr, "VARFLOW_ADDR", text),
		fill(&c.Interface, "VARFLOW_INTERFACE", text), fill(&c.Secret, "VARFLOW_SECRET", text),
		fill(&c.RankOrder, "VARFLOW_RANK_ORDER", strconv.ParseBool), fill(&c.TLS, "VARFLOW_TLS", strconv.ParseBool),
		fill(&c.StartTimeout, "VARFLOW_START_TIMEOUT", time.ParseDuration),
		fill(&c.PeerTimeout, "VARFLOW_PEER_TIMEOUT", time.ParseDuration))
	c.StartTimeout = cmp.Or(c.StartTimeout, defaultStartTimeout)
	if peerTimeout := c.peerTimeoutOrDefault(); min(c.StartTimeout, peerTimeout) < shortestTimeout {
		err = errors.Join(err, fmt.Errorf("the time-outs are %v and %v: want at least %v", c.StartTimeout, peerTimeout, shortestTimeout))
	}
	if _, _, noPort := net.SplitHostPort(c.Addr); c.Addr != "" && noPort != nil {
		c.Addr = net.JoinHostPort(strings.Trim(c.Addr, "[]"), strconv.Itoa(launcher.DefaultPort))
	}
	return c, err
}

// peerTimeoutOrDefault is what every back end but shm is given. The field itself stays 0 unless the user has set it.
func (c Config) peerTimeoutOrDefault() time.Duration {
	return cmp.Or(c.PeerTimeout, backend.DefaultPeerTimeout)
}

func fill[T comparable](field *T, variable string, parse func(string) (T, error)) (err error) {
	var zero T
	if text := os.Getenv(variable); text != "" && *field == zero {
		if *field, err = parse(text); err != nil {
			return fmt.Errorf("%s: %w", variable, err)
		}
	}
	return nil
}

// interfaceAddress resolves Config.Interface, and prefers IPv4.
func interfaceAddress(name string) (string, error) {
	if name == "" || net.ParseIP(name) != nil {
		return name, nil
	}
	device, err := net.InterfaceByName(name)
	if err != nil {
		return "", fmt.Errorf("interface %q: %w", name, err)
	}
	addresses, err := device.Addrs()
	var best net.IP
	for _, address := range addresses {
		if n, ok := address.(*net.IPNet); ok && !n.IP.IsLinkLocalUnicast() && (best == nil || (best.To4() == nil && n.IP.To4() != nil)) {
			best = n.IP
		}
	}
	if best == nil {
		return "", errors.Join(fmt.Errorf("interface %q has no address", name), err)
	}
	return best.String(), nil
}
