package jobstatus

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/comm/statuspost"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/status"
	"github.com/varflow/varflow/status/live"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil"
	"github.com/varflow/varflow/vars"
)

func textOf(t *testing.T, j *Job) string {
	var text strings.Builder
	require.NoError(t, j.WriteText(&text))
	return text.String()
}

func answered(p live.Process) Process {
	return Process{Host: "node", PID: p.PID, Membership: statuspost.MembershipOf(p.Statuses), Status: &p}
}

// surveyHang runs real ranks in this process, and surveys them when they have stood still for 5 s.
func surveyHang(t *testing.T, n int, rank func(ctx context.Context, r testutil.Rank, release <-chan struct{}) error) (j *Job) {
	synctest.Test(t, func(t *testing.T) {
		var job sync.WaitGroup
		release := make(chan struct{})
		job.Go(func() {
			testutil.Cluster(t, n, func(ctx context.Context, r testutil.Rank) error { return rank(ctx, r, release) })
		})
		synctest.Wait()
		assert.False(t, newJob([]Process{answered(status.Read())}).Hung, "a wait that has just begun is no hang")
		time.Sleep(5 * time.Second)
		p := status.Read()
		p.PID = 1
		j = newJob([]Process{answered(p)})
		close(release)
		job.Wait()
	})
	return j
}

// With 18 ranks the tree has three levels. Rank 16 has rank 17 below it.
func TestTheStuckRankIsFoundAnywhereInTheTree(t *testing.T) {
	for _, stuck := range [][]int{{0}, {16}, {5, 17}, {16, 17}} {
		j := surveyHang(t, 18, func(ctx context.Context, r testutil.Rank, release <-chan struct{}) error {
			x := tensor.New[float32](1)
			if slices.Contains(stuck, r.Group.Rank()) {
				r.Engine.Push(ctx, ops.Op{Name: "load", Run: func(context.Context) error {
					<-release
					return nil
				}}, vars.Write(x))
			}
			r.Session.AllReduce(horovod.WithStep(ctx, 3), "x", x, x, collective.Sum)
			return r.Engine.Wait(ctx, x)
		})
		assert.Equal(t, stuck, j.Awaited)
		assert.Contains(t, textOf(t, j), fmt.Sprintf(`rank %d (pid 1 on node): its engine has been running op "load"`, stuck[0]))
	}
}

func TestAChainOfWaitsIsFollowedToItsEnd(t *testing.T) {
	j := surveyHang(t, 4, func(ctx context.Context, r testutil.Rank, release <-chan struct{}) (err error) {
		x, rank := tensor.New[float32](1), r.Group.Rank()
		switch rank {
		case 0, 1:
			r.Session.Recv(ctx, "x", x, rank+1)
			err = r.Engine.Wait(ctx, x)
		default:
			<-release
		}
		if rank == 1 || rank == 2 {
			r.Session.Send(ctx, "x", x, rank-1)
		}
		return err
	})
	assert.Equal(t, []int{2}, j.Awaited, "rank 3 is idle too, but nobody needs it")
	assert.Contains(t, textOf(t, j), "its own code has yet to make the call")
}

func TestARankThatIsLateToANewSessionOrStoreIsNamed(t *testing.T) {
	for call, open := range map[string]func(context.Context, testutil.Rank) error{
		"horovod.New": func(ctx context.Context, r testutil.Rank) error {
			s, err := horovod.New(ctx, r.Engine, r.Group, horovod.Config{})
			if err != nil {
				return err
			}
			return s.Close(ctx)
		},
		"kvstore.New": func(ctx context.Context, r testutil.Rank) error {
			s, err := kvstore.New(ctx, r.Engine, kvstore.Config{Group: r.Group})
			if err != nil {
				return err
			}
			return s.Close(ctx)
		},
	} {
		j := surveyHang(t, 3, func(ctx context.Context, r testutil.Rank, release <-chan struct{}) error {
			if r.Group.Rank() == 1 {
				<-release
			}
			return open(ctx, r)
		})
		assert.Equal(t, []int{1}, j.Awaited)
		// The call also waits on private groups, which show nothing themselves.
		isInCall := func(s live.Status) bool { return s.State == live.StateStarting && s.Waits[0].Name == call }
		assert.True(t, slices.ContainsFunc(j.Processes[0].Status.Statuses, isInCall))
	}
}

func TestRanksThatMakeDifferentCallsAreNotBlamed(t *testing.T) {
	j := surveyHang(t, 3, func(ctx context.Context, r testutil.Rank, release <-chan struct{}) error {
		x, y, names := tensor.New[float32](1), tensor.New[float32](1), []string{"a", "b", "a"}[r.Group.Rank()%2:]
		r.Session.AllReduce(ctx, names[0], x, x, collective.Sum)
		<-release
		r.Session.AllReduce(ctx, names[1], y, y, collective.Sum)
		return r.Engine.Wait(ctx, x, y)
	})
	assert.Equal(t, `3 ranks

RANKS   STEP   STATE   FOR   WAITS FOR
0, 2    -      open    5s    a
1       -      open    5s    b

the waits of ranks 0-2 form a cycle: see whether they make the same calls, in the same order
  ranks 0, 2: at a
  rank 1: at b
`, textOf(t, j))
}

func TestARankThatWaitsForACycleIsNotInIt(t *testing.T) {
	receiving := func(rank, from int) Process {
		p := waiting(rank, 3, "x")
		p.Status.Statuses[0].Waits[0].Ranks = []live.RankRange{{From: from, To: from}}
		return p
	}
	assert.Equal(t, []int{1, 2}, newJob([]Process{receiving(0, 1), receiving(1, 2), receiving(2, 1)}).Cycle)
	assert.Empty(t, newJob([]Process{waiting(0, 2, "x"), waiting(1, 2, "x")}).Cycle, "both have made the call")
}

func TestAReceiveThatIsPushedAheadIsNoHangWhileTheJobGoesOn(t *testing.T) {
	for steps, isHung := range map[int]bool{0: true, 30: false} {
		j := surveyHang(t, 2, func(ctx context.Context, r testutil.Rank, release <-chan struct{}) error {
			x, result := tensor.New[float32](1), tensor.New[float32](1)
			if r.Group.Rank() == 0 {
				r.Session.Recv(ctx, "result", result, 1)
			}
			for range steps {
				time.Sleep(300 * time.Millisecond)
				r.Session.AllReduce(ctx, "x", x, x, collective.Sum)
			}
			<-release
			if r.Group.Rank() == 1 {
				r.Session.Send(ctx, "result", result, 0)
			}
			return r.Engine.Wait(ctx, x, result)
		})
		assert.Equal(t, isHung, j.Hung, "with %d steps", steps)
	}
}

func TestASpareIsNoHang(t *testing.T) {
	member, spare := waiting(0, 1, ""), waiting(noRank, 0, "a place in a view")
	member.Status.Statuses[0].Waits = nil
	spare.Status.Statuses[0].Kind, spare.Status.Statuses[0].State = live.KindElastic, live.StateSpare
	assert.False(t, newJob([]Process{member, spare}).Hung)
}

var now = time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)

// waiting is a rank that has waited for a use for a minute, and does not know for whom.
func waiting(rank, size int, use string) Process {
	p := answered(live.Process{Version: 1, Host: "node", PID: 100 + rank, Time: now, Statuses: []live.Status{{
		Kind: live.KindSession, ID: 1, State: live.StateOpen, Rank: rank, Size: size, Step: new(12), Ended: 200,
		Waits:      []live.Wait{{Name: use, Phase: live.PhaseWaiting, Since: now.Add(-time.Minute)}},
		Stragglers: []live.Straggler{{Rank: 1, CameLast: 150}, {Rank: 0, CameLast: 50}},
	}}})
	p.started = now
	return p
}

func silent(pid int, place statuspost.Membership, started time.Duration) Process {
	return Process{Host: "node", PID: pid, Membership: place, Err: "no answer", started: now.Add(started)}
}

func TestARankThatHasJoinedWaitsOnlyForOneThatDoesNotAnswer(t *testing.T) {
	idle := func(rank int, state live.State) Process {
		p := waiting(rank, 2, "")
		p.Status.Statuses[0].State, p.Status.Statuses[0].Waits = state, nil
		return p
	}
	assert.False(t, newJob([]Process{idle(0, live.StateOpen), idle(1, live.StateJoined)}).Hung)

	j := newJob([]Process{silent(7, statuspost.Membership{Ranks: []int{0}, Size: 2}, 0), idle(1, live.StateJoined)})
	assert.True(t, j.Hung)
	assert.Contains(t, textOf(t, j), "wait for rank 0")
}

func TestAThousandRanksFitOnAScreen(t *testing.T) {
	var alike, various []Process
	for rank := range 1000 {
		if rank != 500 && rank != 777 {
			alike = append(alike, waiting(rank, 1000, "grad w"))
			various = append(various, waiting(rank, 1000, fmt.Sprint("\x1b[2J\t", rank, strings.Repeat("x", 500))))
		}
	}
	dead := silent(7, statuspost.Membership{Ranks: []int{777}, Size: 1000}, 0)
	assert.Equal(t, `1000 ranks, at step 12

RANKS                     STEP   STATE       FOR    WAITS FOR
777                       -      no answer   -      -
500                       -      absent      -      -
0-499, 501-776, 778-999   12     open        1m0s   grad w

the others wait for ranks 500, 777
rank 777 (pid 7 on node): no answer
rank 500: no process, so not yet started, finished, or with another folder
straggler: rank 1 came last to 75% of 200 uses, and rank 0 to 25%
`, textOf(t, newJob(append(alike, dead))))

	text := textOf(t, newJob(append(various, dead)))
	assert.Less(t, strings.Count(text, "\n"), 30)
	assert.Contains(t, text, "and 984 more")
	assert.NotContains(t, text, "\x1b")
	for line := range strings.Lines(text) {
		assert.Less(t, len(line), 120)
	}
}

func TestThePostsOfEarlierProcessesAreToldFromThoseOfTheDead(t *testing.T) {
	j := newJob([]Process{
		waiting(0, 2, "x"),
		silent(1, statuspost.Membership{Ranks: []int{0}, Size: 2}, -time.Hour), // of an earlier attempt
		silent(2, statuspost.Membership{Ranks: []int{1}, Size: 2}, -time.Hour),
		silent(3, statuspost.Membership{Ranks: []int{1}, Size: 2}, 0),
		silent(4, statuspost.Membership{Ranks: []int{2}, Size: 3}, -time.Hour), // of a larger job
		silent(5, statuspost.Membership{}, -time.Hour),
		silent(6, statuspost.Membership{}, time.Second),
	})
	former := map[int]bool{}
	for _, p := range j.Processes {
		former[p.PID] = p.Former
	}
	assert.Equal(t, map[int]bool{100: false, 1: true, 2: true, 3: false, 4: true, 5: true, 6: false}, former)
	assert.Equal(t, []int{1}, j.Awaited)
}

func TestTheJSONOfVersion1(t *testing.T) {
	j := newJob([]Process{
		waiting(0, 3, "x"), silent(1, statuspost.Membership{Ranks: []int{1}, Size: 3}, 0), silent(2, statuspost.Membership{Ranks: []int{0}, Size: 3}, -1),
	})
	text, err := json.Marshal(j)
	require.NoError(t, err)
	golden, err := os.ReadFile("testdata/v1.json")
	require.NoError(t, err)
	assert.JSONEq(t, string(golden), string(text))
}

func TestARankThatIsLastAboutAsOftenAsAnotherIsNoStraggler(t *testing.T) {
	p := waiting(0, 2, "x")
	p.Status.Statuses[0].Stragglers = []live.Straggler{{Rank: 1, CameLast: 110}, {Rank: 0, CameLast: 90}}
	assert.Contains(t, textOf(t, newJob([]Process{p})), "no clear straggler: rank 1 came last to 55% of 200 uses, and rank 0 to 45%")
}

func TestARankThatCannotBeAskedIsNotBlamed(t *testing.T) {
	far := silent(1, statuspost.Membership{Ranks: []int{1}, Size: 2}, 0)
	far.notAdmitted = true
	j := newJob([]Process{waiting(0, 2, "x"), far})
	assert.Empty(t, j.Awaited)
	assert.Regexp(t, `\n1 +- +not asked`, textOf(t, j))
}
