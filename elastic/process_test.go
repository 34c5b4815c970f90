//go:build unix

// The ranks of these tests are processes, and their rendezvous is a folder.

package elastic_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/footprint"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/internal/testsupport/testsize"
)

func startProcess(t *testing.T, role, folder string, rank, size int, env ...string) *ranktest.Process {
	env = append(env, "VARFLOW_RENDEZVOUS="+folder, fmt.Sprint("VARFLOW_RANK=", rank), fmt.Sprint("VARFLOW_SIZE=", size), "GOMAXPROCS=1")
	return ranktest.Start(t, role, env, ranktest.Self(t))
}

// finishTogether ends a job of the role "until the input ends", and checks that its ranks have the right state.
func finishTogether(t *testing.T, processes ...*ranktest.Process) (outputs []string) {
	for _, p := range processes {
		require.NoError(t, p.Stdin.Close())
	}
	for _, p := range processes {
		output := p.Succeed()
		match := regexp.MustCompile(`digest (\S+) after (\d+) steps`).FindStringSubmatch(output)
		require.NotNil(t, match, output)
		steps, _ := strconv.Atoi(match[2])
		assert.Equal(t, fmt.Sprint(digestOf(steps)), match[1], output)
		outputs = append(outputs, output)
	}
	return outputs
}

// jobOfFour is a job whose processes a test kills and replaces.
type jobOfFour struct {
	t               *testing.T
	folder, backend string
	random          *rand.Rand
	processes       [4]*ranktest.Process
}

const allHaveStepped = "a view of 4 has stepped"

// eachJobOfFour runs a subtest for each back end, with a job that is stepping, and then checks the job's final state.
func eachJobOfFour(t *testing.T, test func(t *testing.T, j *jobOfFour)) {
	for _, backend := range []string{"shm", "tcp"} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			j := &jobOfFour{t: t, folder: t.TempDir(), backend: backend, random: rand.New(rand.NewPCG(1, 2))}
			for rank := range j.processes {
				j.start(rank)
			}
			for _, p := range j.processes {
				p.Expect(allHaveStepped)
			}
			test(t, j)
			for _, output := range finishTogether(t, j.processes[:]...) {
				assert.NotContains(t, output, "drops its state")
			}
		})
	}
}

func (j *jobOfFour) start(rank int) {
	j.processes[rank] = startProcess(j.t, untilInputEnds, j.folder, rank, len(j.processes), "VARFLOW_BACKEND="+j.backend, "VARFLOW_MIN_RANKS=2")
}

// replace kills the processes of some ranks, and returns when their replacements have stepped.
func (j *jobOfFour) replace(victims ...int) {
	old := j.processes
	for _, victim := range victims {
		require.NoError(j.t, old[victim].Kill())
		j.start(victim)
		// The pause waits for nothing. It lets the next kill fall anywhere in the regroups that follow this one.
		time.Sleep(time.Duration(j.random.IntN(40_000)) * time.Microsecond)
	}
	for _, victim := range victims {
		old[victim].Finish() // or a long run would keep the pipes of all
		j.processes[victim].Expect(allHaveStepped)
	}
}

func TestProcessesThatAreKilledAtAnyMomentLoseNoStep(t *testing.T) {
	eachJobOfFour(t, func(_ *testing.T, j *jobOfFour) {
		for range testsize.Choose(4, 30) {
			j.replace(j.random.Perm(len(j.processes))[:2]...)
		}
	})
}

// leastUsage asks a process several times, since it may hold something for a moment, such as a file of the rendezvous.
func leastUsage(t *testing.T, p *ranktest.Process) (least footprint.Usage) {
	for i := range 5 {
		_, err := fmt.Fprintln(p.Stdin)
		require.NoError(t, err)
		var u footprint.Usage
		_, err = fmt.Sscanf(p.Expect(" mappings"), usageFormat, &u.Heap, &u.Goroutines, &u.Descriptors, &u.Mappings)
		require.NoError(t, err)
		if i == 0 {
			least = u
		}
		least.Heap, least.Goroutines = min(least.Heap, u.Heap), min(least.Goroutines, u.Goroutines)
		least.Descriptors, least.Mappings = min(least.Descriptors, u.Descriptors), min(least.Mappings, u.Mappings)
	}
	return least
}

var kills = flag.Int("kills", testsize.Choose(8, 40), "how many deaths the survivors see in TestSurvivingProcessesDoNotGrow")

func TestSurvivingProcessesDoNotGrow(t *testing.T) {
	eachJobOfFour(t, func(t *testing.T, j *jobOfFour) {
		// Rank 1 is the hub of the views that lack rank 0, and rank 3 is always a guest.
		survive := func() []footprint.Usage {
			j.replace(0, 2)
			return []footprint.Usage{leastUsage(t, j.processes[1]), leastUsage(t, j.processes[3])}
		}
		first := survive()
		last := first
		for range *kills / 2 {
			last = survive()
		}
		// A process keeps the rendezvous's records of each replacement. Any other leak would add one or more for every two kills.
		const heapSlack, heapPerKill, countSlack = 256 << 10, 4 << 10, 3
		for i, before := range first {
			after := last[i]
			t.Logf("%+v, and after %d kills %+v", before, *kills, after)
			assert.LessOrEqual(t, after.Heap, before.Heap+heapSlack+*kills*heapPerKill)
			assert.LessOrEqual(t, after.Goroutines, before.Goroutines+countSlack)
			assert.LessOrEqual(t, after.Descriptors, before.Descriptors+countSlack)
			assert.LessOrEqual(t, after.Mappings, before.Mappings+countSlack)
		}
	})
}

func TestAProcessThatWasStoppedComesBackAsANewcomer(t *testing.T) {
	for _, backend := range []string{"shm", "tcp"} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			folder := t.TempDir()
			var processes []*ranktest.Process
			for rank := range 3 {
				processes = append(processes, startProcess(t, untilInputEnds, folder, rank, 3, "VARFLOW_BACKEND="+backend, "VARFLOW_PEER_TIMEOUT=1s"))
			}
			for _, p := range processes {
				p.Expect("a view of 3 has stepped")
			}
			require.NoError(t, processes[0].Signal(syscall.SIGSTOP))
			processes[1].Expect("a view of 2 has stepped")
			require.NoError(t, processes[0].Signal(syscall.SIGCONT))
			processes[0].Expect("drops its state")
			processes[0].Expect("a view of 3 has stepped")
			finishTogether(t, processes...)
		})
	}
}

func TestUnderMPIAJobHasOneView(t *testing.T) {
	t.Parallel()
	ranktest.EachMPI(t, func(t *testing.T, _ string, mpirun func(int, ...string) []string) {
		env := []string{checkpointsVariable + "=" + t.TempDir()}
		output := ranktest.Start(t, leavesAtStepFive, env, mpirun(2)...).Succeed()
		assert.Contains(t, output, "another rank has left")
		output = ranktest.Start(t, twentySteps, env, mpirun(2)...).Succeed()
		assert.Regexp(t, `a view of 2 has stepped from [5-9] `, output)
		assert.Contains(t, output, fmt.Sprintf("digest %d after 20 steps", digestOf(20)))
	})
}
