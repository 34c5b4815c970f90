package timing_test

import (
	"context"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	_ "github.com/varflow/varflow/collective/mpi"
	"github.com/varflow/varflow/collective/tcp"
	"github.com/varflow/varflow/internal/base/race"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil/timing"
)

// With a role, the test binary is the command of a plugin's author.
func TestMain(m *testing.M) {
	if ranktest.Role() == "" {
		goleak.VerifyTestMain(m)
	}
	backend.Register("mine", backend.Driver{Open: tcp.Open})
	timing.Main("mine")
}

func runLocal(t *testing.T, plan timing.Plan, out io.Writer) error {
	return collective.RunLocal(t.Context(), 3, func(ctx context.Context, g *collective.Group) error { return timing.Run(ctx, g, plan, out) })
}

func TestEveryCollectiveChecksOut(t *testing.T) {
	for _, name := range timing.Collectives() {
		var out strings.Builder
		plan := timing.Plan{Collective: name, Sizes: []int{0, 3 << 10}, DType: tensor.BF16, Op: collective.Average, Iterations: 2}
		require.NoError(t, runLocal(t, plan, &out), name)
		require.Regexp(t, ` (3072|0) +[\d.]+ +[\d.]+ +[\d.]+ +0\n$`, out.String())
	}
}

// reducing is a back end with an all-reduce of its own.
type reducing struct {
	backend.Backend
	reduce func(dst, src []byte)
}

func (r reducing) AllReduce(_ context.Context, dst, src tensor.Buffer, _ collective.ReduceOp) error {
	r.reduce(dst.Bytes(), src.Bytes())
	return nil
}

func TestWrongResultsAreCounted(t *testing.T) {
	for _, reduce := range []func(dst, src []byte){
		func(dst, src []byte) { copy(dst, src) },
		func(dst, _ []byte) { clear(dst) }, // This one also loses the count.
	} {
		var out strings.Builder
		var ranks sync.WaitGroup
		for _, b := range local.New(2) {
			ranks.Go(func() {
				plan := timing.Plan{Collective: "allreduce", Sizes: []int{400}, Iterations: 1}
				assert.EqualError(t, timing.Run(t.Context(), collective.New(reducing{b, reduce}), plan, &out), "100 elements are wrong")
			})
		}
		ranks.Wait()
		assert.Regexp(t, `(?s)back end timing_test.reducing\n.* 100\n$`, out.String())
	}
}

func TestABadPlanIsNamed(t *testing.T) {
	err := runLocal(t, timing.Plan{Collective: "gather", Sizes: []int{-1}, DType: tensor.Bool, Op: 9, InPlace: true, Iterations: -1}, io.Discard)
	for _, want := range []string{
		`the collective is "gather": want allgather, `, "a size is -1", "DType is bool", "Op is 9", "InPlace is only", "Iterations is -1",
	} {
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorContains(t, runLocal(t, timing.Plan{Collective: "allreduce"}, io.Discard), "no sizes")
	barrier := timing.Plan{Collective: "barrier", Iterations: 1}
	assert.ErrorContains(t, runLocal(t, barrier, nil), "no writer")
	assert.ErrorContains(t, timing.Run(t.Context(), nil, barrier, io.Discard), "the group is nil")
}

func TestATableThatCannotBeWrittenIsAnError(t *testing.T) {
	reader, writer := io.Pipe()
	require.NoError(t, reader.CloseWithError(os.ErrClosed))
	assert.ErrorIs(t, runLocal(t, timing.Plan{Collective: "barrier", Iterations: 1}, writer), os.ErrClosed)
}

func command(t *testing.T, env []string, args string) *ranktest.Process {
	env = append(env, "GORACE=atexit_sleep_ms=0")
	return ranktest.Start(t, "command", env, append([]string{ranktest.Self(t)}, strings.Fields(args)...)...)
}

func TestMainTimesAPluginAcrossProcesses(t *testing.T) {
	for flag, name := range map[string]string{"": "mine", "--backend tcp": "tcp"} {
		address, args := ranktest.FreeAddress(t), "--dtype=int32 allreduce --sizes 8,1K --iterations 2 --sizes 2K "+flag
		first, second := command(t, ranktest.Place(0, 2, address), args), command(t, ranktest.Place(1, 2, address), args)
		assert.Regexp(t, `^# allreduce of int32 on 2 ranks, back end `+name+`\n.*wrong\n +8 .* 0\n +1024 .* 0\n +2048 .* 0\n$`, first.Succeed())
		assert.Empty(t, second.Succeed())
	}
}

func TestMainUnderMPI(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector cannot see into MPI")
	}
	ranktest.EachMPI(t, func(t *testing.T, _ string, mpirun func(int, ...string) []string) {
		output := ranktest.Start(t, "command", nil, mpirun(2, "barrier", "--iterations=2")...).Succeed()
		assert.Contains(t, output, "on 2 ranks, back end mine")
	})
}

func TestMainNamesBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"":                        `the collective is "": want allgather, `,
		"allreduce barrier":       `the collective is "allreduce barrier"`,
		"allreduce --sizes 1X":    `"1X" is not a size`,
		"allreduce --ranks 2":     "not defined: -ranks",
		"allreduce --backend nil": `unknown back end "nil"`,
		"allreduce":               "no launcher found",
	} {
		output, status := command(t, nil, args).Finish()
		assert.Equal(t, 1, status, args)
		assert.Contains(t, output, want)
	}
	assert.Regexp(t, `(?s)^Usage.*allreduce\|.*-backend.*"mine".*-sizes`, command(t, nil, "--help").Succeed())
}

func TestTheEnvironmentWinsOverTheDefaultBackEndAndLosesToTheFlag(t *testing.T) {
	for flag, name := range map[string]string{"": "tcp", "--backend mine": "mine"} {
		env := append(ranktest.Place(0, 1, ranktest.FreeAddress(t)), "VARFLOW_BACKEND=tcp")
		assert.Contains(t, command(t, env, "barrier --iterations 1 "+flag).Succeed(), "back end "+name)
	}
}

func TestOnlyTheDefaultNumberOfCallsIsBoundedByTime(t *testing.T) {
	// countCalls gives each rank another speed, so they would disagree if each went by its own clock.
	countCalls := func(iterations int) (calls [3]int) {
		synctest.Test(t, func(t *testing.T) {
			var ranks sync.WaitGroup
			for rank, b := range local.New(len(calls)) {
				slow := reducing{b, func(_, _ []byte) {
					calls[rank]++
					time.Sleep(time.Duration(rank) * 5 * time.Millisecond)
				}}
				plan := timing.Plan{Collective: "allreduce", Sizes: []int{4}, Iterations: iterations}
				ranks.Go(func() {
					assert.ErrorContains(t, timing.Run(t.Context(), collective.New(slow), plan, io.Discard), "wrong")
				})
			}
			ranks.Wait()
		})
		return calls
	}
	const untimed = 3 // One call is checked, and two gather the row's figures.
	bounded, exact := untimed+31+200, untimed+101+1000
	assert.Equal(t, [3]int{bounded, bounded, bounded}, countCalls(0))
	assert.Equal(t, [3]int{exact, exact, exact}, countCalls(1000))
}
