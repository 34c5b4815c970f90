//go:build linux

package elastic_test

import (
	"fmt"
	"testing"

	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

const threeHosts = `
ip link add bridge type bridge
ip link set bridge up
for i in 0 1 2; do add_host "host$i" "10.9.0.1$i/24" bridge; done
`

// The rank still reaches the rendezvous, which is a folder, so only the accusations can tell who has to go.
func TestARankThatIsCutOffIsLeftOutAndComesBack(t *testing.T) {
	for _, victim := range []int{0, 2} {
		t.Run(fmt.Sprint("rank ", victim), func(t *testing.T) {
			t.Parallel()
			sandbox := ranktest.NewSandbox(t, threeHosts, []string{"VARFLOW_RENDEZVOUS=/run/job", "VARFLOW_SIZE=3", "VARFLOW_PEER_TIMEOUT=1s"})
			var processes []*ranktest.Process
			for rank := range 3 {
				env := []string{fmt.Sprint("VARFLOW_RANK=", rank), "GOMAXPROCS=1"}
				processes = append(processes, sandbox.Start(t, untilInputEnds, env, fmt.Sprintf(`exec ip netns exec host%d "$SELF"`, rank)))
			}
			for _, p := range processes {
				p.Expect("a view of 3 has stepped")
			}
			sandbox.Start(t, "", nil, fmt.Sprintf("ip link set to-host%d nomaster", victim)).Succeed()
			processes[1].Expect("a view of 2 has stepped")
			processes[victim].Expect("drops its state")
			sandbox.Start(t, "", nil, fmt.Sprintf("ip link set to-host%d master bridge", victim)).Succeed()
			processes[victim].Expect("a view of 3 has stepped")
			finishTogether(t, processes...)
		})
	}
}
