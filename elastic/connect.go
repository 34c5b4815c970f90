package elastic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/elastic/internal/board"
	"github.com/varflow/varflow/elastic/internal/protocol"
	"github.com/varflow/varflow/internal/comm/viewgroup"
	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/internal/launch/meetplan"
)

// connector opens the group of one view. Rank 0 listens on a free port, and tells the others through the rendezvous.
type connector struct {
	view     *View
	board    *board.Board
	settings viewgroup.Settings
	hub      chan board.Hub
}

// hostID is equal among the processes that reach each other on loopback. Containers may share a host's name and not that.
func hostID() string {
	namespace, _ := os.Readlink("/proc/self/ns/net") // Other systems have none.
	return fmt.Sprintf("%x %s", launcher.HostID(), namespace)
}

// maxSetupDoublings bounds how far the time for connecting grows, for a job that is too large or too busy for the default.
const maxSetupDoublings = 3

func (c *connector) open() (*collective.Group, error) {
	v, record := c.view, &c.view.record
	if v.size == 1 {
		return collective.New(local.New(1)[0]), nil
	}
	job := backend.Job{Rank: v.rank, Size: v.size, RankOrder: c.settings.RankOrder}
	job.Host, job.TLS, job.PeerTimeout = c.settings.Interface, c.board.Job.TLS, record.Settings.PeerTimeout
	job.ID, job.Secret = c.board.Credentials(record.Number)

	// There are no heartbeats yet. The meeting gets this long, and the back end a little longer after it, so that its own
	// time-out, which can name a rank, comes first.
	limit := job.PeerTimeout << min(max(record.FailedSetups-1, 0), maxSetupDoublings)
	deadline := time.AfterFunc(limit, func() {
		v.seal(seal{reason: protocol.Broken, cause: fmt.Errorf("the ranks have not connected in %v", limit)})
	})
	defer deadline.Stop()
	plan := meetplan.Plan{Met: func(unreached []int) {
		deadline.Reset(limit + limit/5)
		v.noteUnreached(unreached...)
	}}

	var (
		hub board.Hub
		err error
	)
	if v.rank == 0 {
		if plan.Listener, hub, err = c.listen(); err != nil {
			return nil, err
		}
		defer func() { _ = plan.Listener.Close() }() // in case the meeting has not taken it over
		err = c.board.Write(v.ctx, c.board.EncodeHub(hub))
	} else {
		hub, err = c.awaitHub()
	}
	if err != nil {
		return nil, err
	}
	plan.OtherHosts = hub.Hosts[1:]
	b, err := viewgroup.Open(v.ctx, record.Settings.Backend, job, net.JoinHostPort(hub.Hosts[0], strconv.Itoa(hub.Port)), plan)
	if err != nil {
		return nil, err
	}
	return collective.New(b), nil
}

func (v *View) noteUnreached(ranks ...int) {
	v.process.mu.Lock()
	defer v.process.mu.Unlock()
	v.unreached = ranks
}

func (c *connector) awaitHub() (board.Hub, error) {
	select {
	case hub := <-c.hub:
		return hub, nil
	case <-c.view.ctx.Done():
		c.view.noteUnreached(0)
		return board.Hub{}, context.Cause(c.view.ctx)
	}
}

// listen uses loopback if it can, and every interface if it has been given none.
func (c *connector) listen() (_ net.Listener, hub board.Hub, err error) {
	members, host := c.view.record.Members, c.settings.Interface
	if !slices.ContainsFunc(members, func(p protocol.Process) bool { return p.Host != members[0].Host }) {
		host = cmp.Or(host, "127.0.0.1")
	}
	hub = board.Hub{View: c.view.record.Number, Hosts: []string{host}}
	if host == "" {
		if hub.Hosts, err = ownAddresses(); err != nil {
			return nil, hub, err
		}
	}
	listener, err := new(net.ListenConfig).Listen(c.view.ctx, "tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		return nil, hub, err
	}
	hub.Port = listener.Addr().(*net.TCPAddr).Port
	return listener, hub, nil
}

// ownAddresses returns those at which other hosts may reach this one, in the system's order.
func ownAddresses() (hosts []string, err error) {
	addresses, err := net.InterfaceAddrs()
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			hosts = append(hosts, network.IP.String())
		}
	}
	if len(hosts) == 0 {
		return nil, errors.Join(errors.New("this host has no address at which others could reach it: set VARFLOW_INTERFACE"), err)
	}
	return hosts, nil
}
