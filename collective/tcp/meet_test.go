package tcp

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/launch/meetplan"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

func meetByPlan(t *testing.T, address string, j backend.Job, plan meetplan.Plan) (*Meeting, error) {
	m, err := Meet(meetplan.With(t.Context(), &meetplan.State{Plan: plan}), address, j)
	if err == nil {
		t.Cleanup(func() { m.Close(nil) })
	}
	return m, err
}

// meetAll returns the meetings of the three ranks of a job.
func meetAll(t *testing.T, address string, plan func(rank int) meetplan.Plan) []*Meeting {
	meetings := make([]*Meeting, 3)
	require.NoError(t, onEachRank(len(meetings), func(rank int) (err error) {
		meetings[rank], err = meetByPlan(t, address, job(rank), plan(rank))
		return err
	}))
	return meetings
}

func noPlan(int) meetplan.Plan { return meetplan.Plan{} }

func freePort(t *testing.T) int {
	address, err := net.ResolveTCPAddr("tcp", ranktest.FreeAddress(t))
	require.NoError(t, err)
	return address.Port
}

// silentListener stands for a program that waits for its clients to speak first, as torchrun's store does.
func silentListener(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// arrive makes a rank's connection to a hub, and returns once the hub has admitted it.
func arrive(t *testing.T, address string, rank int) net.Conn {
	c, err := newCredentials(job(rank).Network, job(rank).Size, nil)
	require.NoError(t, err)
	conn, _, err := dialAny(t.Context(), []target{{address, c, isRefusal}}, connID{Rank: uint32(rank)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, _, err = readFrame(conn)
	require.NoError(t, err)
	return conn
}

func TestAnyRankCanBeTheHub(t *testing.T) {
	for name, roles := range map[string][]meetplan.Role{
		"one hub":  {meetplan.Guest, meetplan.Guest, meetplan.Hub},
		"two hubs": {meetplan.Guest, meetplan.Hub, meetplan.Hub},
	} {
		spare := []int{freePort(t)}
		meetings := meetAll(t, ranktest.FreeAddress(t), func(rank int) meetplan.Plan {
			return meetplan.Plan{Role: roles[rank], SparePorts: spare}
		})
		require.NoError(t, onEachRank(len(meetings), func(rank int) error {
			all, err := meetings[rank].Swap(t.Context(), []byte{byte(rank)})
			assert.Equal(t, [][]byte{{0}, {1}, {2}}, all, name)
			return err
		}))

		hub := meetings[0].hub
		meetings[hub].Close(nil)
		_, err := meetings[0].Swap(t.Context(), nil)
		require.Equal(t, hub, backend.BlameOf(err).LostRank, name)
		require.NotZero(t, hub, name)
	}
}

func TestTheRanksMeetAtASparePort(t *testing.T) {
	t.Parallel()
	plan := meetplan.Plan{SparePorts: []int{portOf(silentListener(t).Addr()), freePort(t)}}
	meetAll(t, silentListener(t).Addr().String(), func(int) meetplan.Plan { return plan })
}

func TestTwoHubsAgreeOnASparePort(t *testing.T) {
	t.Parallel()
	spare := []int{freePort(t), freePort(t)}
	roles := []meetplan.Role{meetplan.Guest, meetplan.Hub, meetplan.Hub}
	meetAll(t, silentListener(t).Addr().String(), func(rank int) meetplan.Plan {
		return meetplan.Plan{Role: roles[rank], SparePorts: spare}
	})
}

func TestARankThatStopsAfterItsHandshakeIsAbsent(t *testing.T) {
	address := ranktest.FreeAddress(t)
	ctx, cancel := context.WithCancel(t.Context())
	var hub callback.Future
	callback.Go(hub.Done, func() error {
		_, err := Meet(ctx, address, job(0))
		return err
	})
	arrive(t, address, 1)
	arrive(t, address, 2)
	cancel()
	require.ErrorContains(t, hub.Wait(t.Context()), "absent ranks: 1, 2")
}

func TestTwoNamesOfTheHubGiveOneConnection(t *testing.T) {
	t.Parallel()
	// The guests dial all names at once, since the hub comes only after its look at who holds the first port.
	plan := meetplan.Plan{SparePorts: []int{freePort(t)}, OtherHosts: []string{"127.0.0.1", "127.0.0.1"}}
	meetAll(t, silentListener(t).Addr().String(), func(int) meetplan.Plan { return plan })
}

func TestASparePortDoesNotLeadToAnotherJobOfTheSameName(t *testing.T) {
	t.Parallel()
	otherPort := freePort(t)
	other := fmt.Sprint("127.0.0.1:", otherPort)
	hub := meeting(t, other, job(0))
	first := arrive(t, other, 2)

	plan := meetplan.Plan{SparePorts: []int{otherPort, freePort(t)}}
	meetAll(t, silentListener(t).Addr().String(), func(int) meetplan.Plan { return plan })

	require.NoError(t, first.Close())
	require.ErrorContains(t, meeting(t, other, job(1)).Wait(t.Context()), "rank 2: rank lost", "its rank 1 was still free")
	require.Error(t, hub.Wait(t.Context()))
}

func TestSparePortsDoNotHideAMistake(t *testing.T) {
	address := ranktest.FreeAddress(t)
	hub := meeting(t, address, job(0))
	first := arrive(t, address, 2)
	for want, change := range map[string]func(*backend.Job){
		"two of them have the same rank": func(j *backend.Job) { j.Rank = 0 },
		"already has a rank":             func(j *backend.Job) { j.Rank = 2 },
		"another secret":                 func(j *backend.Job) { j.Secret = "guess" },
		"another size":                   func(j *backend.Job) { j.Size = 4 },
		"not look like a TLS":            func(j *backend.Job) { j.TLS = true },
	} {
		j := job(1)
		change(&j)
		_, err := meetByPlan(t, address, j, meetplan.Plan{SparePorts: []int{freePort(t)}})
		require.ErrorContains(t, err, want)
	}
	require.NoError(t, first.Close())
	require.Error(t, meeting(t, address, job(1)).Wait(t.Context()))
	require.Error(t, hub.Wait(t.Context()))
}

func TestATimeOutSaysWhatIsAtTheAddress(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 10*silenceTime)
	defer cancel()
	_, err := Meet(ctx, silentListener(t).Addr().String(), job(1))
	require.ErrorContains(t, err, "says nothing")
}

func TestARankThatDiesInTheMeetingIsNamedToThoseWhoComeLater(t *testing.T) {
	address := ranktest.FreeAddress(t)
	hub := meeting(t, address, job(0))
	require.NoError(t, arrive(t, address, 2).Close())
	for _, rank := range []*callback.Future{meeting(t, address, job(1)), hub} {
		require.ErrorContains(t, rank.Wait(t.Context()), "rank 2: rank lost: it left during start-up")
	}
}

func TestASwapDoesNotWaitForASlowRankToNameADeadOne(t *testing.T) {
	meetings := meetAll(t, ranktest.FreeAddress(t), noPlan)
	meetings[2].Close(nil)
	for _, rank := range []int{0, 0, 1, 1} { // A later call has the same cause.
		_, err := meetings[rank].Swap(t.Context(), nil)
		require.ErrorContains(t, err, "rank 2: rank lost")
	}
}

func TestARankThatDiesWhileTheOthersConnectIsNamed(t *testing.T) {
	for victim := range 3 {
		meetings := meetAll(t, ranktest.FreeAddress(t), noPlan)
		require.NoError(t, onEachRank(len(meetings), func(rank int) error {
			j := job(rank)
			j.Swap, j.PeerTimeout = meetings[rank].Swap, time.Hour
			if rank == victim {
				_, err := j.Swap(t.Context(), card{time.Hour, "nonce", []string{ranktest.FreeAddress(t)}}.encode())
				meetings[rank].Close(nil)
				return err
			}
			_, err := Open(t.Context(), j)
			assert.Equal(t, victim, backend.BlameOf(err).LostRank, err)
			return nil
		}))
	}
}

func TestASplitTriesEachAddressOfARank(t *testing.T) {
	g := openGroup(t, 3, plainNetwork).duplicate(t)
	// The first address leads to another rank, as a private one may behind NAT.
	g[2].peers[0].addresses = []string{g[2].peers[1].addresses[0], g[2].peers[0].addresses[0]}
	g.requireDelivery(t, 2, 0)
	g.requireDelivery(t, 2, 1)
}

func FuzzCard(f *testing.F) {
	f.Add(card{time.Second, "nonce", []string{"10.0.0.1:4", "[::1]:5"}}.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		view := parseGuestView(data)
		require.Equal(t, view, parseGuestView(view.encode()))

		w := parseWelcome(data)
		require.Equal(t, w, parseWelcome(w.encode()))

		c, err := parseCard(data)
		if err != nil {
			return
		}
		require.NotEmpty(t, c.addresses)
		again, err := parseCard(c.encode())
		require.NoError(t, err)
		require.Equal(t, c, again)
	})
}
