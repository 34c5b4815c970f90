package etcd_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

// etcdCommand runs a server in a sandbox, whose end is the server's too.
func etcdCommand(address string) string {
	return fmt.Sprintf(`ETCD_UNSUPPORTED_ARCH=%s exec etcd --heartbeat-interval=20 --election-timeout=200 `+
		`--listen-client-urls=http://%[2]s:2379 --advertise-client-urls=http://%[2]s:2379 >etcd.log 2>&1`, runtime.GOARCH, address)
}

const twoHosts = `
ip link add switch type bridge
ip link set switch up
add_host h1 10.78.0.1/24 switch
add_host h2 10.78.0.2/24 switch
`

func TestAPartitionLetsOnlyTheSideWithEtcdGoOn(t *testing.T) {
	t.Parallel()
	needEtcd(t)
	// Host h1 has two ranks, and h2 has one.
	for name, etcdHost := range map[string]int{"etcd with the many": 1, "etcd with the few": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			j, address := newJob(t), fmt.Sprint("10.78.0.", etcdHost)
			network := ranktest.NewSandbox(t, twoHosts, j.env("VARFLOW_SECRET=for this test", "VARFLOW_RENDEZVOUS=etcd://"+address+"/job"))
			on := func(host int, command string) *ranktest.Process {
				return network.Start(t, "rank", []string{"COMMAND=" + command}, fmt.Sprintf(`exec ip netns exec h%d sh -c "$COMMAND"`, host))
			}
			on(etcdHost, etcdCommand(address))
			ranks := []*ranktest.Process{on(1, `exec "$SELF"`), on(1, `exec "$SELF"`), on(2, `exec "$SELF"`)}
			near, far, sizeNear := ranks[0], ranks[2], 2
			if etcdHost == 2 {
				near, far, sizeNear = far, near, 1
			}
			awaitView(t, near, 3)
			awaitView(t, far, 3)

			network.Start(t, "", nil, "ip link set to-h2 nomaster").Succeed()
			alone := awaitView(t, near, sizeNear)
			network.Start(t, "", nil, "ip link set to-h2 master switch").Succeed()
			var next firstStep
			var size int
			must(fmt.Sscanf(far.Expect("a view of"), "a view of %d has taken step %d", &size, &next.step))
			assert.Greater(t, size, sizeNear, "the side without etcd has had a view of its own")
			assert.Greater(t, next.step, alone.step)
			awaitView(t, near, 3)
			j.finish(ranks...)
		})
	}
}

// slurmBlocks returns the manual's batch script and its commands that add ranks, for two nodes and this binary.
func slurmBlocks(t *testing.T) (script string, additions []string) {
	_, section, _ := strings.Cut(string(must(os.ReadFile("../../docs/etcd.md"))), "\n## Slurm\n")
	section = strings.NewReplacer("--nodes=4", "--nodes=2", "./train", `"$SELF"`).Replace(section)
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindAllStringSubmatch(section, 2)
	require.Len(t, blocks, 2)
	additions = strings.Split(blocks[1][1], "\n")
	require.Len(t, additions, 3)
	return blocks[0][1], additions
}

func TestTheSlurmRecipe(t *testing.T) {
	t.Parallel()
	needEtcd(t)
	j := newJob(t)
	script, additions := slurmBlocks(t)
	j.write("script", script)
	j.write(".varflow-secret", "for this test\n")
	j.write("output", "")
	// The first job of a cluster has the number 1.
	cluster := ranktest.NewSlurm(t, j.env("HOME="+j.folder, "JOB=1")...)
	run := func(command string) { cluster.Start(t, "rank", nil, command).Succeed() }
	run("echo 10.77.0.254 etcd1 >>/etc/hosts")
	cluster.Start(t, "", nil, etcdCommand("10.77.0.254"))

	run(`sbatch --output="$HOME/output" "$HOME/script"`)
	output := cluster.Start(t, "", nil, `exec tail -n +1 -s 0.05 -f "$HOME/output"`)
	run(fmt.Sprint("kill -KILL ", awaitView(t, output, 4).pid))
	awaitView(t, output, 3)

	secondStep := cluster.Start(t, "rank", nil, additions[0]+"\n"+additions[1])
	awaitView(t, secondStep, 4)
	run(additions[0] + "\n" + additions[2])
	before := awaitView(t, secondStep, 6).step
	run("scancel 2")
	awaitView(t, secondStep, 4)

	// A requeued job waits for two minutes, unless it is told not to. But a node refuses a job that starts in the
	// second in which it was killed.
	run(`scontrol requeue 1; until [ "$(squeue --noheader --jobs=1 --format=%T)" = PENDING ]; do sleep 0.1; done
		echo the job is requeued >>"$HOME/output"; sleep 1; scontrol update JobId=1 StartTime=now`)
	output.Expect("the job is requeued")
	assert.Greater(t, awaitView(t, output, 4).step, before)

	run("kill -KILL $(ip netns pids n02) || true; scontrol update NodeName=n02 State=DOWN Reason=test")
	awaitView(t, output, 2)
	j.write(markFile, "")
	output.Expect("steps have gone on")
	j.write(finishFile, "")
	for range 2 {
		require.Equal(t, "outcome: finished", output.Expect("outcome: "))
	}
	assert.NotContains(t, string(must(os.ReadFile(filepath.Join(j.folder, "output")))), "wrong total")
}
