package flightreport_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/tensor"
)

func TestASkippedCall(t *testing.T) {
	// With 20 ranks the tree has three levels, and rank 19 is at the bottom.
	for _, n := range []int{2, 20} {
		j := runSessions(t, n, func(r session) {
			r.train(5, func(name string, step int) bool { return r.Rank() == n-1 && name == "b" && step == 3 })
		})
		others := map[int]string{2: "rank 0", 20: "ranks 0-18"}[n]
		for _, report := range []string{j.atWarning, j.report()} {
			says(t, report,
				`first diverged at "b" of step 3 in the session: a skipped call, or another order`,
				others+": made the call, allreduce (sum) of float32[4]",
				fmt.Sprintf(`rank %d: did not make it, and went on to "a" of step 4`, n-1),
				fmt.Sprintf(`for rank %d: "b" of step 3`, n-1),
				fmt.Sprintf(`rank %d waits for %s: "a" of step 4`, n-1, others),
				fmt.Sprintf("Look at rank %d: the waits form a cycle", n-1))
			require.NotContains(t, report, "no record")
		}
	}
}

func TestARankWithNothingPendingWritesAtTheWarning(t *testing.T) {
	j := runSessions(t, 20, func(r session) {
		r.train(3, func(_ string, step int) bool { return r.Rank() == 19 && step == 2 })
	})
	for _, report := range []string{j.atWarning, j.report()} {
		says(t, report, `"a" of step 2 in the session: a missing call`, "ranks 0-18 wait for rank 19",
			`Look at rank 19: the program waits for no rank there, and has made no call since "b" of step 1.`)
	}
}

func TestRingsThatHaveWrappedAtDifferentPlacesAreAligned(t *testing.T) {
	j := runSessions(t, 3, func(r session) {
		// Rank 0's call stays pending while more calls end than a ring holds, under names that are never used again.
		early := tensor.New[float32](1)
		if r.Rank() == 0 {
			r.s.AllReduce(r.ctx, "early", early, early, collective.Sum)
		}
		many := make([]*tensor.Tensor, 1100)
		for i := range many {
			many[i] = tensor.New[float32](1)
			r.s.AllReduce(r.ctx, fmt.Sprint("x", (i+r.Rank()*7)%len(many)), many[i], many[i], collective.Sum)
		}
		for _, x := range many {
			assert.NoError(t, r.e.Wait(r.ctx, x))
		}
		if r.Rank() == 2 {
			r.s.AllReduce(r.ctx, "early", early, early, collective.Sum)
		}
	})
	says(t, j.atWarning, `first diverged at "early" in the session: a missing call`, "ranks 0, 2 wait for rank 1", "Look at rank 1")
}

func TestAnotherShapeStepOrInput(t *testing.T) {
	for name, c := range map[string]struct {
		fault func(r session) error
		says  []string
	}{
		"shape": {func(r session) error { return r.sum("a", 1, 5) }, []string{
			`"a" of step 1 in the session: another shape`, "ranks 0, 2: allreduce (sum) of float32[4]", "rank 1: allreduce (sum) of float32[5]",
		}},
		"step": {func(r session) error { return r.sum("a", 2, 5) }, []string{
			`"a" of step 1 in the session: another step`, "ranks 0, 2: step 1", "rank 1: step 2",
		}},
		"input": {func(r session) error {
			x := tensor.New[float32](4)
			r.write(x, func() error { return errBadBatch })
			r.s.AllReduce(r.ctx, "a", x, x, collective.Sum)
			return r.e.Wait(r.ctx, x)
		}, []string{`"a" of step 1 in the session: a failed input`, "rank 1: gave an error in place of data", "bad batch"}},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			j.run(3, engine.Config{}, func(r rank) {
				s := r.session(r.Group)
				assert.NoError(t, s.sum("a", 0, 4))
				if r.Rank() == 1 {
					assert.Error(t, c.fault(s))
				} else {
					assert.Error(t, s.sum("a", 1, 4))
				}
				assert.Len(t, j.records(r.Rank()), 1, "the record is there when the error is")
				assert.NoError(t, s.s.Close(r.ctx))
			})
			says(t, j.report(), append(c.says, "Look at rank 1: the first divergence is there")...)
		})
	}
}

func TestAnInputThatNeverComes(t *testing.T) {
	j := runSessions(t, 3, func(r session) {
		x := tensor.New[float32](4)
		r.write(x, func() error {
			time.Sleep(time.Duration(r.Rank()/2) * (stallTimeout + stallTimeout/2))
			return nil
		})
		r.s.AllReduce(r.ctx, "a", x, x, collective.Sum)
	})
	for _, report := range []string{j.atWarning, j.report()} {
		says(t, report, "an input that never came", "rank 2: pushed it, but it waits for its inputs",
			`Look at rank 2: "a" has been pushed there, and waits for an earlier op of the engine.`)
	}
}

func TestTheEnginesStallIsRecordedOnAllRanks(t *testing.T) {
	j := newJob(t)
	j.run(2, engine.Config{}, func(r rank) {
		s := r.session(r.Group)
		if r.Rank() == 1 {
			r.write(tensor.New[float32](1), func() error { time.Sleep(stallTimeout); return nil })
		}
		s.closeLater()
	})
	for rank := range 2 {
		require.Equal(t, "stall: ops are pending and none has ended, on rank 1", j.records(rank)[0].Reason)
	}
}

func TestAChainOfReceivesLeadsToItsStart(t *testing.T) {
	j := runSessions(t, 4, func(r session) {
		if r.Rank() > 0 {
			r.s.Recv(r.ctx, "activation", tensor.New[float32](2), r.Rank()-1)
		}
	})
	says(t, j.atWarning, `rank 1 waits for rank 0: "activation from rank 0" in the sends between ranks 0, 1`,
		"rank 2 waits for rank 1", "rank 3 waits for rank 2", "Look at rank 0")
	require.Contains(t, j.atWarning, `first diverged at "activation from rank 0"`)
}

func TestARankThatHasJoinedIsNotWaitedFor(t *testing.T) {
	j := runSessions(t, 3, func(r session) {
		switch r.Rank() {
		case 0:
			ctx, cancel := context.WithTimeout(r.ctx, 2*afterWarning)
			defer cancel()
			_, err := r.s.Join(ctx)
			assert.Error(t, err)
		case 1:
			assert.NoError(t, r.sum("a", 0, 4))
			assert.Error(t, r.sum("a", 1, 4))
		case 2:
			assert.NoError(t, r.sum("a", 0, 4))
		}
	})
	says(t, j.atWarning, "rank 2: did not make it", `rank 1 waits for rank 2: "a" of step 1`, "rank 0 waits for ranks 1, 2: Join", "Look at rank 2")
}

func TestWaitsAreFollowedAcrossSplits(t *testing.T) {
	j := run(t, 4, func(r rank) {
		all := r.session(r.Group)
		half := r.session(must(r.Split(r.ctx, r.Rank()%2, -r.Rank()+10)))
		if r.Rank() != 3 && half.sum("half", 0, 1) == nil {
			assert.Error(t, all.sum("all", 0, 1))
		}
		half.closeLater()
		all.closeLater()
	})
	says(t, j.atWarning, `rank 1 waits for rank 3: "half" of step 0 in session world/4:1/1 of ranks 1, 3`,
		`ranks 0, 2 wait for ranks 1, 3: "all" of step 0 in session world/1`, "Look at rank 3")
}

func TestARankThatClosesEarly(t *testing.T) {
	for closesFirst, call := range map[bool]string{true: "a call that came after a rank had closed", false: `"a" of step 1 in the session`} {
		j := run(t, 3, func(r rank) {
			s := r.session(r.Group)
			assert.NoError(t, s.sum("a", 0, 1))
			if (r.Rank() != 2) == closesFirst {
				time.Sleep(time.Second)
			}
			if r.Rank() != 2 {
				assert.ErrorIs(t, s.sum("a", 1, 1), collective.ErrRankLost)
			}
			assert.NoError(t, s.s.Close(r.ctx))
		})
		says(t, j.report(), "it closed its horovod session", call+": a missing call", "rank 2: did not make it, and closed", "Look at rank 2")
	}
}

func TestAnAbort(t *testing.T) {
	j := runSessions(t, 3, func(r session) {
		if r.Rank() == 1 {
			time.Sleep(time.Second)
			r.Abort(errBadBatch)
			return
		}
		assert.ErrorIs(t, r.sum("a", 0, 1), collective.ErrAborted)
	})
	says(t, j.report(), "no divergence", "ranks 0, 2 wait for rank 1", "Look at rank 1: the abort began there: ", "bad batch")
	require.Len(t, j.files(), 3)
}

func TestADivergenceThatTheJobHasSurvivedIsNotBlamed(t *testing.T) {
	badBatch := func(r session, odd int) {
		x := tensor.New[float32](4)
		if r.Rank() == odd {
			r.write(x, func() error { return errBadBatch })
		}
		r.s.AllReduce(r.ctx, "a", x, x, collective.Sum)
		assert.Error(r.t, r.e.Wait(r.ctx, x))
	}
	const aborter = "Look at rank 0: the abort began there: "
	for name, c := range map[string]struct {
		goOn func(r session)
		says []string
	}{
		"the same call succeeds at once": {func(r session) {
			assert.NoError(r.t, r.sum("a", 1, 4))
		}, []string{"the job went on after it", aborter, "disk full"}},
		"a call on the group succeeds later": {func(r session) {
			time.Sleep(time.Second)
			assert.NoError(r.t, r.Barrier(r.ctx))
		}, []string{"the job went on after it", aborter, "disk full"}},
		"a second divergence ends the job": {func(r session) {
			assert.NoError(r.t, r.sum("a", 1, 4))
			time.Sleep(time.Second)
			badBatch(r, 1)
		}, []string{"The job did not go on after", "rank 1: gave an error", "Look at rank 1: the first divergence that the job did not survive"}},
		"nothing succeeds": {func(session) {}, []string{"Look at rank 2: the first divergence is there"}},
	} {
		t.Run(name, func(t *testing.T) {
			j := runSessions(t, 3, func(r session) {
				badBatch(r, 2)
				c.goOn(r)
				if r.Rank() == 0 {
					time.Sleep(time.Second)
					r.Abort(errors.New("disk full"))
				}
			})
			report := j.report()
			says(t, report, "a failed input", "rank 2: gave an error")
			says(t, report, c.says...)
		})
	}
}

func TestAGroupsOwnCalls(t *testing.T) {
	for why, lengths := range map[string][]int{
		"another shape": {9, 2, 3}, "a skipped call": {2, 3, 3}, "an extra call": {9, 1, 2}, "another order": {2, 1, 3},
	} {
		j := run(t, 3, func(r rank) {
			for range 200 { // more than the ring holds
				assert.NoError(t, r.Barrier(r.ctx))
			}
			for i, length := range lengths {
				if r.Rank() != 1 {
					length = i + 1
				}
				_ = r.plainSum(r.Group, length) // Most of them fail.
			}
		})
		says(t, j.report(), "first diverged at call 201 in the job's group: "+why, "ranks 0, 2: AllReduce (sum of 1 float32)", "Look at rank 1")
	}
}

func TestAGroupsCallThatHangs(t *testing.T) {
	j := run(t, 3, func(r rank) {
		ctx, cancel := context.WithTimeout(r.ctx, stallTimeout)
		defer cancel()
		switch r.Rank() {
		case 0:
			assert.Error(t, r.Barrier(ctx))
		case 1:
			assert.Error(t, r.Recv(ctx, tensor.NewBuffer(tensor.I32, 3), 2))
		}
	})
	for _, report := range []string{j.atWarning, j.report()} {
		says(t, report, "There is no record from rank 2.", "rank 1 waits for rank 2: Recv from rank 2 (3 int32)",
			"rank 0 waits for ranks 1, 2: Barrier in the job's group", "Look at rank 2: with no record")
	}
}

func TestAWorkerThatSkipsARound(t *testing.T) {
	for _, cfg := range []kvstore.Config{{}, {Servers: 1}, {Mode: kvstore.AllReduce}} {
		j := run(t, 3+cfg.Servers, func(r rank) {
			s := r.store(cfg)
			if s.IsWorker() {
				assert.NoError(t, r.round(s, 0))
			}
			if r.Rank() < 2 {
				assert.Error(t, r.round(s, 1))
			}
			time.Sleep(2 * stallTimeout)
			assert.NoError(t, s.Close(r.ctx))
		})
		for _, report := range []string{j.atWarning, j.report()} {
			says(t, report, `"push w" of step 1 in the store: a missing call`, "ranks 0, 1 wait for rank 2", "Look at rank 2")
			require.NotContains(t, report, "no record")
		}
	}
}

func TestAnAsyncPullIsHeldBackByALaggard(t *testing.T) {
	j := newJob(t)
	j.run(3, engine.Config{}, func(r rank) {
		s := r.store(kvstore.Config{Mode: kvstore.Async, Servers: 1, MaxStaleness: 1})
		if r.Rank() == 1 {
			time.Sleep(2 * afterWarning)
		}
		for step := 0; step < 3 && s.IsWorker(); step++ {
			assert.NoError(t, r.round(s, step))
		}
		assert.NoError(t, s.Close(r.ctx))
	})
	says(t, j.atWarning, `rank 2 waits for rank 1: a pull of "w" in the store`, `rank 0 waits for rank 2: "pull w" of step 1`, "Look at rank 1")
}

func TestAnOrderlyEndWritesNothing(t *testing.T) {
	const n = 3
	for first := range n {
		j := newJob(t)
		synctest.Test(t, func(t *testing.T) {
			require.NoError(t, collective.RunLocal(t.Context(), n, func(ctx context.Context, g *collective.Group) error {
				r := rank{g, t, ctx, must(engine.New(engine.Config{}))}
				s, store := r.session(g), r.store(kvstore.Config{Servers: first % 2})
				assert.NoError(t, s.sum("a", 0, 1))
				s.s.Send(ctx, "x", tensor.New[float32](1), (r.Rank()+1)%n)
				s.s.Recv(ctx, "x", tensor.New[float32](1), (r.Rank()+n-1)%n)
				must(s.s.Join(ctx))
				if store.IsWorker() {
					assert.NoError(t, r.round(store, 0))
				}
				time.Sleep(time.Duration((r.Rank()+n-first)%n) * time.Second)
				return errors.Join(s.s.Close(ctx), store.Close(ctx), r.e.Close(ctx))
			}))
		})
		require.Empty(t, j.files())
	}
}

func TestAnErrorAtEveryStepWritesFewRecords(t *testing.T) {
	j := runSessions(t, 2, func(r session) {
		for step := range 100 {
			assert.ErrorIs(t, r.sum("a", step, 1+r.Rank()*(step+1)), collective.ErrMismatch)
			time.Sleep(time.Second)
		}
		if r.Rank() == 0 {
			assert.ErrorIs(t, r.sum("b", 0, 1), horovod.ErrStalled)
		}
	})
	var numbers []int
	for _, record := range j.records(1) {
		numbers = append(numbers, record.Number)
	}
	// A burst of four, one in each ten seconds, the warning and the time-out. The first and the last are kept.
	require.Equal(t, []int{1, 2, 3, 11, 12, 13, 14, 15}, numbers)
	says(t, j.report(), `first diverged at "a" of step 0`, "Later they diverged at", "rank 0 waits for rank 1", "Look at rank 1")
}

func TestTwoJobsInOneFolderAreKeptApart(t *testing.T) {
	j := newJob(t)
	for odd := range 2 {
		j.run(3, engine.Config{}, func(r rank) {
			time.Sleep(time.Duration(odd) * time.Second) // Each simulated clock starts at the same time.
			length := 1
			if r.Rank() == odd {
				length = 2
			}
			assert.Error(t, r.plainSum(r.Group, length))
		})
	}
	require.Len(t, j.files(), 6)
	says(t, j.report(), "ranks 0, 2: AllReduce", "Look at rank 1", "Earlier jobs have records too")
}

func TestABadFolderFailsTheStart(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	t.Setenv(flight.Variable, file)
	const want = "want a folder in which flight records can be written"
	ctx, e := t.Context(), must(engine.New(engine.Config{}))
	defer e.Close(ctx)

	_, err := collective.Init(ctx, collective.Config{})
	require.ErrorContains(t, err, want)
	require.ErrorContains(t, collective.RunLocal(ctx, 1, nil), want)
	g := collective.New(local.New(1)[0])
	defer g.Close()
	_, err = horovod.New(ctx, e, g, horovod.Config{})
	require.ErrorContains(t, err, want)
}
