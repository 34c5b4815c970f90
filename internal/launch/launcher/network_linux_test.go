package launcher_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

// networks has the sandbox route between these hosts:
//
//	pod0 to pod2     10.1.0.x, which reach each other, and pod0 also as the service 10.96.0.1:80
//	cloud0, cloud1   10.2.x.1, which reach each other only as 10.200.0.x
//	boxed            10.3.0.1, to which only the port 10.201.0.1:4000 is forwarded
//	hidden           10.4.0.1, which can dial but not be dialed
const networks = `
echo 1 >/proc/sys/net/ipv4/ip_forward
add_network() {
	ip link add "$1" type bridge
	ip address add "$2.254/24" dev "$1"
	ip link set "$1" up
}
add_routed_host() {
	add_host "$1" "$3.$4/24" "$2"
	ip -n "$1" route add default via "$3.254"
}
add_network pods 10.1.0
for i in 0 1 2; do
	add_routed_host pod$i pods 10.1.0 1$i
	echo "10.1.0.1$i set-workers-0-$i.set.default.svc.cluster.local" >>/etc/hosts
done
for i in 0 1; do
	add_network zone$i 10.2.$i
	add_routed_host cloud$i zone$i 10.2.$i 1
done
add_network box 10.3.0
add_routed_host boxed box 10.3.0 1
add_network home 10.4.0
add_routed_host hidden home 10.4.0 1

nft -f - <<END
table ip test {
	chain arriving {
		type nat hook prerouting priority dstnat
		ip daddr 10.96.0.1 tcp dport 80 dnat to 10.1.0.10:80
		ip daddr 10.200.0.10 dnat to 10.2.0.1
		ip daddr 10.200.0.11 dnat to 10.2.1.1
		ip daddr 10.201.0.1 tcp dport 4000 dnat to 10.3.0.1:4000
	}
	chain leaving {
		type nat hook postrouting priority srcnat
		ip saddr 10.2.0.1 snat to 10.200.0.10
		ip saddr 10.2.1.1 snat to 10.200.0.11
		ip saddr 10.4.0.1 masquerade
		ct original ip daddr 10.96.0.1 masquerade
	}
	chain passing {
		type filter hook forward priority filter
		ct state established accept
		ct status dnat accept
		ip daddr { 10.2.0.0/16, 10.3.0.0/16, 10.4.0.0/16 } drop
	}
}
END`

func TestNetworks(t *testing.T) {
	t.Parallel()
	sandbox := ranktest.NewSandbox(t, networks, []string{"VARFLOW_SECRET=for this test", "VARFLOW_START_TIMEOUT=1m"}, "nft")
	startOn := func(t *testing.T, host, role string, env []string) *ranktest.Process {
		return sandbox.Start(t, role, env, `exec ip netns exec `+host+` "$SELF"`)
	}
	start := func(t *testing.T, role, address string, hosts []string, env ...string) (ranks []*ranktest.Process) {
		for rank, host := range hosts {
			ranks = append(ranks, startOn(t, host, role, ranktest.Place(rank, len(hosts), address, env...)))
		}
		return ranks
	}

	t.Run("a JobSet", func(t *testing.T) {
		var ranks []*ranktest.Process
		for index := range 3 {
			env := []string{fmt.Sprint("JOB_COMPLETION_INDEX=", index), fmt.Sprint("HOSTNAME=set-workers-0-", index), "VARFLOW_SIZE=3"}
			ranks = append(ranks, startOn(t, fmt.Sprint("pod", index), "rank", env))
		}
		requireRanks(t, ranks, "tcp")
	})
	t.Run("a service", func(t *testing.T) {
		requireRanks(t, start(t, "rank that splits", "10.96.0.1:80", []string{"pod0", "pod1", "pod2"}), "tcp")
	})
	t.Run("NAT of whole addresses", func(t *testing.T) {
		hosts := []string{"cloud0", "cloud1", "pod0"}
		requireRanks(t, start(t, "rank that splits", "10.200.0.10", hosts, "VARFLOW_TLS=1"), "tcp")
	})
	t.Run("a rank beside rank 0 that knows its private address", func(t *testing.T) {
		var ranks []*ranktest.Process
		for rank, host := range []string{"cloud0", "cloud0", "cloud1"} {
			address := map[string]string{"cloud0": "localhost:5000", "cloud1": "10.200.0.10:5000"}[host]
			if rank == 0 {
				address = "10.200.0.10:5000"
			}
			ranks = append(ranks, startOn(t, host, "rank", ranktest.Place(rank, 3, address)))
		}
		requireRanks(t, ranks, "tcp")
	})
	t.Run("one forwarded port", func(t *testing.T) {
		requireRanks(t, start(t, "rank", "10.201.0.1:4000", []string{"boxed", "pod1", "hidden"}), "tcp")
	})
	t.Run("an address that leads elsewhere", func(t *testing.T) {
		hub := startOn(t, "pod0", "rank", ranktest.Place(0, 2, "10.1.0.11", "VARFLOW_START_TIMEOUT=50ms"))
		require.Contains(t, hub.Expect("outcome: "), "absent ranks: 1; 10.1.0.11 is not an address of rank 0")
	})
	t.Run("a rank that cannot be dialed", func(t *testing.T) {
		ranks := start(t, "rank", "10.1.0.10:6000", []string{"pod0", "hidden", "pod2"}, "VARFLOW_PEER_TIMEOUT=2s")
		for _, rank := range ranks {
			require.Contains(t, rank.Expect("outcome: "), "rank 1: rank lost: rank 2 cannot reach it: no connection in 2s: no answer from 10.4.0.1:")
		}
	})
}
