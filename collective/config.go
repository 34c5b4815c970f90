package collective

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/internal/launch/setting"
)

// Config sets [Init] up. The zero value is a good default. A field that is left empty is taken from the environment
// variable named beside it.
type Config struct {
	// Backend (VARFLOW_BACKEND) is "mpi", "shm", "tcp" or the name of a plugin. "" chooses: mpi under an MPI launcher,
	// shm if all ranks share a host, and otherwise tcp. Case matters only among names that differ in nothing else.
	Backend string

	// Strict makes it an error to have no launcher. The default is a group of one.
	Strict bool

	// RankOrder (VARFLOW_RANK_ORDER) turns MPI's own reductions off, so that sums have the same bits as elsewhere.
	RankOrder bool

	// Addr (VARFLOW_ADDR) is the host and port at which the ranks meet rank 0. The default is the launcher's.
	// A host alone means its port 29517. A port alone is on the launcher's host, or with none on loopback.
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

// withEnvironment fills the empty fields in, and gives each the one spelling that the ranks compare.
func (c Config) withEnvironment(place launcher.Place) (Config, error) {
	c.Backend = backendNamed(cmp.Or(c.Backend, os.Getenv("VARFLOW_BACKEND")))
	c.Interface = strings.TrimSpace(cmp.Or(c.Interface, os.Getenv("VARFLOW_INTERFACE")))
	c.Secret = cmp.Or(c.Secret, os.Getenv("VARFLOW_SECRET"))
	err := errors.Join(
		c.fillAddr(place),
		setting.Fill(&c.RankOrder, "VARFLOW_RANK_ORDER", setting.Bool),
		setting.Fill(&c.TLS, "VARFLOW_TLS", setting.Bool),
		fillTimeout(&c.StartTimeout, "StartTimeout", "VARFLOW_START_TIMEOUT"),
		fillTimeout(&c.PeerTimeout, "PeerTimeout", "VARFLOW_PEER_TIMEOUT"))
	c.StartTimeout = cmp.Or(c.StartTimeout, defaultStartTimeout)
	return c, err
}

// backendNamed knows mpi even where it is not linked in, so that Probe can say how to link it.
func backendNamed(text string) string {
	names := slices.AppendSeq([]string{"local", "mpi"}, maps.Keys(backend.Drivers()))
	slices.Sort(names)
	return setting.Name(text, slices.Compact(names))
}

// fillAddr leaves Addr empty unless the user has chosen a meeting point, and there are other ranks to meet.
func (c *Config) fillAddr(place launcher.Place) (err error) {
	if place.Size == 1 || strings.TrimSpace(c.Addr+os.Getenv("VARFLOW_ADDR")) == "" {
		c.Addr = ""
		return nil
	}
	c.Addr, err = setting.MeetingPoint(c.Addr, place.Address)
	return err
}

func fillTimeout(timeout *time.Duration, field, variable string) error {
	if err := setting.Fill(timeout, variable, setting.Duration); err != nil {
		return err
	}
	if *timeout != 0 && *timeout < shortestTimeout {
		return fmt.Errorf("%s (%s) is %v: want at least %v", field, variable, *timeout, shortestTimeout)
	}
	return nil
}

// peerTimeoutOrDefault is what every back end but shm is given. The field itself stays 0 unless the user has set it.
func (c Config) peerTimeoutOrDefault() time.Duration {
	return cmp.Or(c.PeerTimeout, backend.DefaultPeerTimeout)
}
