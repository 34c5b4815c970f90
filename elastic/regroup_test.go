package elastic_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/elastic/rendezvous"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/testsupport/testsize"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil"
	"github.com/varflow/varflow/vars"
)

func TestAJobWithNoFaultsHasOneViewThatBeginsFromRankZero(t *testing.T) {
	ranks := newJob(t, 3, 1).newRanks(3)
	for i, r := range ranks {
		own := tensor.Wrap([]int32{int32(i)})
		r.cfg.State["own"] = own
		r.start(func(ctx context.Context, v *elastic.View) error {
			assert.Equal(t, v.Rank() == 0, tensor.Data[int32](own)[0] == int32(i))
			return r.trainWhile(ctx, v, upTo(20))
		})
	}
	for _, r := range ranks {
		assert.Equal(t, 20, r.finishes())
		assert.Len(t, r.viewsSeen(), 1)
		assert.Empty(t, r.logs.All())
	}
}

func TestTheOthersGoOnWhicheverRankDies(t *testing.T) {
	for _, backend := range []string{"", "tcp"} {
		for victim := range 3 {
			for _, moment := range []string{"before its input", "after its apply"} {
				t.Run(fmt.Sprintf("%s rank %d %s", backend, victim, moment), func(t *testing.T) {
					j := newJob(t, 3, 2)
					j.cfg.Group.Backend = backend
					ranks := j.newRanks(3)
					for _, r := range ranks {
						hook := &r.load
						if moment == "after its apply" {
							hook = &r.afterApply
						}
						*hook = func(_ context.Context, v *elastic.View, step int) error {
							if step == 5 && v.Size() == 3 && v.Rank() == victim {
								r.process.Kill()
								return r.awaitEndOf(v)
							}
							return nil
						}
						r.startSteps(upTo(10))
					}
					resumesAt := map[string]int{"before its input": 5, "after its apply": 6}[moment]
					for _, r := range ranks {
						if err := r.wait(); r.viewsSeen()[0].rank == victim {
							assert.ErrorIs(t, err, rendezvous.ErrGone)
						} else {
							assert.NoError(t, err)
							assert.Equal(t, digestOf(10), *scalar(r.digest))
							assert.Equal(t, []int{2, resumesAt}, []int{r.viewsSeen()[1].size, r.viewsSeen()[1].step})
						}
					}
				})
			}
		}
	}
}

// awaitEndOf returns when a view's session has ended. It is for an op of apply, whose context never does.
func (r *rank) awaitEndOf(v *elastic.View) error {
	assert.Eventually(r.t, func() bool { return v.Session().Err() != nil }, patience, time.Millisecond)
	return nil
}

func TestNewcomersGetTheStateBetweenTwoSteps(t *testing.T) {
	j := newJob(t, 2, 1)
	running := newEvent()
	ranks := j.newRanks(4)
	for i, r := range ranks {
		large := tensor.New[float32](700_001) // several pieces
		r.cfg.State["large"], r.cfg.State["empty"] = large, tensor.New[uint8](0)
		if i < 2 {
			tensor.Data[float32](large)[700_000] = 42
		} else {
			running.await(t)
		}
		r.afterApply = func(context.Context, *elastic.View, int) error { running.fire(); return nil }
		r.startSteps(untilSize(4))
	}
	steps := ranks[0].finishes()
	for _, r := range ranks[1:] {
		assert.Equal(t, steps, r.finishes())
		assert.EqualValues(t, 42, tensor.Data[float32](r.cfg.State["large"])[700_000])
		assert.Empty(t, r.logs.All(), "a planned change is no cause for a warning")
	}
	assert.Positive(t, ranks[3].viewsSeen()[0].step)
}

func TestSurvivorsCopyNoState(t *testing.T) {
	j := newJob(t, 2, 1)
	ranks, running := j.newRanks(3), newEvent()
	for i, r := range ranks {
		r.cfg.State["frozen"] = tensor.New[float32](3)
		if i == 2 {
			running.await(t)
		}
		var versions []uint64
		r.start(func(ctx context.Context, v *elastic.View) error {
			running.fire()
			versions = append(versions, r.cfg.State["frozen"].Version())
			assert.Equal(t, versions[0], versions[len(versions)-1])
			return r.trainWhile(ctx, v, untilSize(3))
		})
	}
	for _, r := range ranks {
		r.finishes()
	}
}

func TestAJobWaitsForAReplacementOrTakesASpare(t *testing.T) {
	for _, launched := range []int{2, 3} {
		j := newJob(t, launched, 2)
		j.cfg.MaxRanks = 2
		ranks, died := j.newRanks(3), newEvent()
		var members atomic.Int32
		for i, r := range ranks {
			r.load = func(ctx context.Context, v *elastic.View, step int) error {
				if step == 0 {
					members.Add(1)
				}
				if step == 20 && v.Rank() == 0 && died.fire() {
					return r.die(ctx)
				}
				return nil
			}
			if i == launched {
				died.await(t)
			}
			r.startSteps(upTo(30))
		}
		var firstViews []viewSeen
		for _, r := range ranks {
			if !errors.Is(r.peek(), rendezvous.ErrGone) {
				assert.Equal(t, 30, r.finishes())
				firstViews = append(firstViews, r.viewsSeen()[0])
			}
		}
		assert.EqualValues(t, 2, members.Load())
		assert.ElementsMatch(t, []viewSeen{{1, 2, 0}, {1, 2, 20}}, firstViews)
	}
}

func TestARankLeavesAtTheEndOfAStep(t *testing.T) {
	ranks, errPreempted := newJob(t, 3, 1).newRanks(3), errors.New("pre-empted")
	ranks[0].afterApply = func(context.Context, *elastic.View, int) error { ranks[0].leave(errPreempted); return nil }
	for _, r := range ranks {
		r.startSteps(untilSize(2))
	}
	assert.Same(t, errPreempted, ranks[0].wait())
	assert.Equal(t, digestOf(2), *scalar(ranks[0].digest))
	for _, r := range ranks[1:] {
		r.finishes()
		assert.Equal(t, 2, r.viewsSeen()[1].step)
		assert.Empty(t, r.logs.All())
	}
}

// The rank that stays has too few others for a next view, so nothing but the end of this one can fail the leaver's call.
func TestARankThatLeavesWithCallsPushedAheadDoesNotWaitForTheNextView(t *testing.T) {
	j := newJob(t, 2, 2)
	leaver, stayer := j.newRank(), j.newRank()
	leaver.afterApply = func(context.Context, *elastic.View, int) error { leaver.leave(nil); return nil }
	leaver.start(func(ctx context.Context, v *elastic.View) error {
		x := tensor.New[float32]()
		v.Session().AllReduce(ctx, "ahead", x, x, collective.Sum)
		return leaver.trainWhile(ctx, v, upTo(6))
	})
	stayer.startSteps(upTo(6))
	assert.ErrorIs(t, leaver.wait(), context.Canceled)

	newcomer := j.newRank().startSteps(upTo(6))
	assert.Equal(t, 6, stayer.finishes())
	assert.Equal(t, 6, newcomer.finishes())
}

func TestTheLastHoldersHandTheStateToTheSparesAsTheyLeave(t *testing.T) {
	j := newJob(t, 4, 2)
	j.cfg.MaxRanks, j.cfg.LeaveTimeout = 2, time.Millisecond // which must not cut the hand-over short
	ranks := j.newRanks(4)
	for _, r := range ranks {
		r.afterApply = func(_ context.Context, _ *elastic.View, step int) error {
			if step == 3 {
				r.leave(nil)
			}
			return nil
		}
		r.load = func(_ context.Context, _ *elastic.View, step int) error {
			if step == 0 {
				assert.Eventually(t, func() bool { return requestsAt(t, j) == 4 }, patience, time.Millisecond)
			}
			return nil
		}
		r.startSteps(upTo(20))
	}
	finished := 0
	for _, r := range ranks {
		if r.peek() != context.Canceled { //nolint:errorlint // Run returns the cause itself
			assert.Equal(t, 20, r.finishes())
			finished++
		}
	}
	assert.Equal(t, 2, finished)
}

// requestsAt counts the requests to join that the job's rendezvous holds.
func requestsAt(t *testing.T, j *job) (requests int) {
	r, err := rendezvous.Open(t.Context(), j.rendezvous.URL(), rendezvous.Config{ProcessID: rand.Text(), PeerTimeout: patience})
	require.NoError(t, err)
	defer func() { assert.NoError(t, r.Close()) }()
	changes, err := r.Watch(t.Context())
	require.NoError(t, err)
	for key := range changes.Keys {
		if strings.HasPrefix(key, "join.") {
			requests++
		}
	}
	return requests
}

func TestARankWhoseStepDoesNotEndLeavesAfterATime(t *testing.T) {
	j := newJob(t, 2, 1)
	j.cfg.LeaveTimeout = 10 * time.Millisecond
	ranks := j.newRanks(2)
	ranks[0].load = func(ctx context.Context, _ *elastic.View, step int) error {
		if step == 3 {
			ranks[0].leave(nil)
			<-ctx.Done()
			assert.ErrorIs(t, context.Cause(ctx), elastic.ErrRegrouped)
		}
		return ctx.Err()
	}
	for _, r := range ranks {
		r.startSteps(upTo(6))
	}
	assert.ErrorIs(t, ranks[0].wait(), context.Canceled)
	assert.Equal(t, 6, ranks[1].finishes())
}

func TestAnErrorOfTrainEndsOnlyThatRank(t *testing.T) {
	errOwn := errors.New("out of disk")
	for _, panics := range []bool{false, true} {
		ranks := newJob(t, 2, 1).newRanks(2)
		r := ranks[0]
		go func() {
			defer func() {
				if crash := recover(); crash != nil {
					r.result <- fmt.Errorf("a panic: %w", crash.(error))
				}
			}()
			r.result <- elastic.Run(r.ctx, r.engine, r.cfg, func(ctx context.Context, v *elastic.View) error {
				assert.NoError(t, r.trainWhile(ctx, v, upTo(4)))
				if panics {
					panic(errOwn)
				}
				return errOwn
			})
		}()
		ranks[1].startSteps(upTo(8))
		assert.ErrorIs(t, r.wait(), errOwn)
		assert.Equal(t, 8, ranks[1].finishes())
	}
}

func TestABrokenViewLeavesNoErrors(t *testing.T) {
	ranks, pushed := newJob(t, 2, 1).newRanks(2), newEvent()
	ranks[0].start(func(ctx context.Context, _ *elastic.View) error {
		pushed.await(t)
		return ranks[0].die(ctx)
	})
	r := ranks[1]
	var results []vars.Ref
	r.start(func(ctx context.Context, v *elastic.View) error {
		if v.Size() == 1 {
			return r.trainWhile(ctx, v, upTo(3))
		}
		// That is more failures than the engine lists.
		for step := range 150 {
			results = append(results, r.pushStep(ctx, v, step))
			x := tensor.New[float32]()
			v.Session().AllReduce(ctx, fmt.Sprint("unawaited ", step), x, x, collective.Sum)
		}
		pushed.fire()
		<-ctx.Done()
		r.engine.Push(ctx, ops.Op{Name: "late", Always: true, Run: func(context.Context) error { return errors.New("a closed file") }})
		return errors.New("anything at all")
	})
	assert.Equal(t, 3, r.finishes())
	assert.Error(t, ranks[0].wait())
	assert.NoError(t, r.engine.WaitAll(t.Context()))
	for _, result := range results {
		assert.ErrorIs(t, r.engine.Wait(t.Context(), result), elastic.ErrRegrouped)
	}
	assert.Equal(t, 2, r.logs.FilterMessageSnippet("after its view had ended").Len(), "they are not lost either")
}

func TestTheFailedInputOfAStepThatIsUndoneLeavesNoError(t *testing.T) {
	ranks, heard := newJob(t, 2, 1).newRanks(2), newEvent()
	ranks[0].start(func(ctx context.Context, v *elastic.View) error {
		r := ranks[0]
		r.engine.Push(ctx, ops.Op{Name: "load", Invalid: errBadBatch}, vars.Overwrite(r.batch))
		v.Session().AllReduce(ctx, "batch", r.batch, r.batch, collective.Sum)
		heard.await(t)
		return r.engine.Wait(ctx, r.batch)
	})
	r := ranks[1]
	r.start(func(ctx context.Context, v *elastic.View) error {
		if v.Size() == 2 {
			r.pushStep(ctx, v, 0)
			r.engine.Push(ctx, ops.Op{Name: "hear", Always: true, Run: func(context.Context) error { heard.fire(); return nil }}, vars.Read(r.batch))
			return nil
		}
		return r.trainWhile(ctx, v, upTo(2))
	})
	assert.ErrorIs(t, ranks[0].wait(), errBadBatch)
	assert.Equal(t, 2, r.finishes())
	assert.NoError(t, r.engine.WaitAll(t.Context()))
	assert.Equal(t, 1, r.logs.FilterMessageSnippet("a step that is undone").Len())
}

func TestAFailureThatNoBreakHasCausedStaysWithTheEngine(t *testing.T) {
	r := newJob(t, 1, 1).newRank()
	r.start(func(ctx context.Context, _ *elastic.View) error {
		r.engine.Push(ctx, ops.Op{Name: "write the log", Run: func(context.Context) error { return errBadBatch }})
		return nil
	})
	require.NoError(t, r.wait())
	assert.ErrorIs(t, r.engine.WaitAll(t.Context()), errBadBatch)
}

func TestStepsGoOnAndRegroupsWaitWhileTheRendezvousIsDown(t *testing.T) {
	j := newJob(t, 2, 1)
	ranks, broken := j.newRanks(2), newEvent()
	ranks[0].start(func(ctx context.Context, v *elastic.View) error {
		j.rendezvous.SetDown(true)
		assert.NoError(t, ranks[0].trainWhile(ctx, v, upTo(50)))
		return errBadBatch
	})
	ranks[1].start(func(ctx context.Context, v *elastic.View) error {
		defer broken.fire()
		return ranks[1].trainWhile(ctx, v, upTo(60))
	})
	broken.await(t)
	assert.Len(t, ranks[1].viewsSeen(), 1)
	j.rendezvous.SetDown(false)
	assert.Equal(t, 60, ranks[1].finishes())
	assert.Equal(t, viewSeen{0, 1, 50}, ranks[1].viewsSeen()[1])
	assert.ErrorIs(t, ranks[0].wait(), errBadBatch)
}

func TestARankThatHangsIsLeftOutAfterTheStallTimeout(t *testing.T) {
	for _, waitsIn := range []string{"the vote", "an all-reduce", "a call that blocks"} {
		j := newJob(t, 3, 1)
		j.cfg.Session.StallTimeout = 500 * time.Millisecond
		ranks, released, firstWaits := j.newRanks(3), newEvent(), newEvent()
		for i, r := range ranks {
			r.start(func(ctx context.Context, v *elastic.View) error {
				switch {
				case i == 0:
					released.await(t)
					return horovod.ErrStalled
				case waitsIn == "an all-reduce":
					return r.trainWhile(ctx, v, upTo(1))
				case waitsIn == "a call that blocks":
					return v.Session().AllReduceBuffers(ctx, "loss", nil, collective.Sum)
				case i == 2:
					firstWaits.await(t) // so that this rank hears of the stall from the other, and not from its own timer
				}
				result := v.Commit(ctx, nil)
				firstWaits.fire()
				return r.engine.Wait(ctx, result)
			})
		}
		for _, r := range ranks[1:] {
			assert.NoError(t, r.wait())
			assert.Equal(t, []int{2, 0}, []int{r.viewsSeen()[1].size, r.viewsSeen()[1].step}, waitsIn)
		}
		released.fire()
		assert.ErrorIs(t, ranks[0].wait(), elastic.ErrFinished)
	}
}

func TestAWaitGivesTheOutcomeOfAStepThatIsDecidedLate(t *testing.T) {
	j := newJob(t, 2, 1)
	ranks, pushed := j.newRanks(2), newEvent()
	ranks[0].start(func(ctx context.Context, v *elastic.View) error {
		j.rendezvous.SetDown(true)
		pushed.await(t)
		// By the end of this call the other rank has nearly always prepared, so that its step is in doubt.
		assert.NoError(t, v.Session().AllReduceBuffers(ctx, "after the vote", nil, collective.Sum))
		ranks[0].process.Kill()
		return ranks[0].awaitEndOf(v)
	})
	r := ranks[1]
	r.start(func(ctx context.Context, v *elastic.View) error {
		if v.Size() == 1 {
			return nil
		}
		result := v.Commit(ctx, increment(ctx, r.count, vars.Update))
		pushed.fire()
		_ = v.Session().AllReduceBuffers(ctx, "after the vote", nil, collective.Sum) // The kill may overtake it.
		_ = r.awaitEndOf(v)
		time.AfterFunc(300*time.Millisecond, func() { j.rendezvous.SetDown(false) }) // well after the context would have ended
		err := r.engine.Wait(ctx, result)
		assert.Equal(t, r.engine.Wait(r.ctx, result) == nil, err == nil)
		return err
	})
	assert.Error(t, ranks[0].wait())
	require.NoError(t, r.wait())
	assert.EqualValues(t, r.viewsSeen()[1].step, *scalar(r.count))
}

// Every rank that is killed is replaced, and the rendezvous is slow and unreliable. The job goes on until the last kill.
func TestEachStepEndsOnceUnderSeededFaults(t *testing.T) {
	for seed := range uint64(testsize.Choose(2, 10)) {
		const size, kills = 4, 3
		j := newJob(t, size, size)
		j.rendezvous = testutil.NewRendezvous(t, testutil.RendezvousFaults{
			Seed: seed, MaxDelay: 2 * time.Millisecond, FailureRate: 0.1, Kills: kills, MeanLifetime: 200 * time.Millisecond,
		})
		j.cfg.StepAttempts = -1 // Three kills in a row may well fall on one step.
		isSkipped := func(step int) bool { return step%10 == 3 }
		var killed atomic.Int32
		ended := make(chan *rank, size+kills)
		launch := func() {
			r := j.newRank()
			// All ranks fail it. If only one did and was then killed, the others would rightly apply the step.
			r.check = func(step int) error {
				if isSkipped(step) {
					return errBadBatch
				}
				return nil
			}
			r.start(func(ctx context.Context, v *elastic.View) (err error) {
				stepErr := r.trainWhile(ctx, v, func(v *elastic.View, step int) bool {
					known := []int32{killed.Load()}
					err = v.Session().AllReduceBuffers(ctx, "killed", []tensor.Buffer{tensor.BufferOf(known)}, collective.Min)
					return err == nil && (known[0] < kills || step%10 != 0)
				})
				return errors.Join(err, stepErr)
			})
			go func() {
				_ = r.peek()
				ended <- r
			}()
		}
		for range size {
			launch()
		}
		for range kills {
			assert.ErrorIs(t, (<-ended).wait(), rendezvous.ErrGone)
			killed.Add(1)
			launch()
		}
		for range size {
			r := <-ended
			var skipped []int
			for step := range int(*scalar(r.count)) / 9 * 10 {
				if isSkipped(step) {
					skipped = append(skipped, step)
				}
			}
			r.finishes(skipped...)
		}
	}
}

func TestASurvivorKeepsNothingOfItsOldViews(t *testing.T) {
	j := newJob(t, 1, 1)
	j.cfg.StepAttempts = -1
	survivor, regroups := j.newRank(), testsize.Choose(20, 200)
	var timesAlone, goroutinesAtFirst int
	var oldViews []weak.Pointer[elastic.View]
	alone := make(chan struct{}, 1)
	survivor.start(func(ctx context.Context, v *elastic.View) error {
		oldViews = append(oldViews, weak.Make(v))
		if v.Size() == 1 {
			if timesAlone++; timesAlone == 1 {
				goroutinesAtFirst = runtime.NumGoroutine()
			}
			if timesAlone > regroups {
				isKept := func(old weak.Pointer[elastic.View]) bool { return old.Value() != nil }
				// A timer that has been stopped keeps its function until the runtime gets round to dropping it.
				assert.Eventually(t, func() bool {
					runtime.GC()
					return !slices.ContainsFunc(oldViews[:len(oldViews)-4], isKept)
				}, patience, time.Millisecond)
				// The last visitor may still be closing.
				assert.Eventually(t, func() bool { return runtime.NumGoroutine() < goroutinesAtFirst+regroups/2 }, patience, time.Millisecond)
				return nil
			}
			alone <- struct{}{}
		}
		return survivor.trainWhile(ctx, v, func(*elastic.View, int) bool { return true })
	})
	for range regroups {
		<-alone
		visitor := j.newRank()
		assert.Error(t, visitor.start(func(ctx context.Context, _ *elastic.View) error { return visitor.die(ctx) }).wait())
		assert.NoError(t, visitor.engine.Close(t.Context()))
	}
	survivor.finishes()
}

// peek returns the result of a Run that has returned, and leaves it there.
func (r *rank) peek() error {
	err := <-r.result
	r.result <- err
	return err
}
