package conformance

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/tensor"
)

// This file crosses every kind of call with every way in which one can be interrupted. A call that has failed ruins its
// group, so each gets a group of its own. They all run at once, since most of the time goes into waiting.

// scene is a call that all ranks make, and that one of them, the absent rank, may keep the others waiting in.
type scene struct {
	prepare func(c *check, absent int) call
	// needsAbsent says that no other rank's call can succeed without the absent rank's.
	needsAbsent   bool
	sendsToAbsent bool
	// collective calls may wait for any rank, and not just for the absent one.
	collective bool
}

// scenes returns those that apply to the back end.
func (c *check) scenes() []scene {
	// Only one rank moves bulkBytes, so that the absent rank's memory does not grow with the group.
	withAbsent := func(what string, bulk, needsAbsent bool, absentSends ...bool) scene {
		return scene{needsAbsent: needsAbsent, sendsToAbsent: slices.Contains(absentSends, false), prepare: func(c *check, absent int) call {
			var transfers []transfer
			for peer := range c.peers {
				size := 16
				if partner := (absent + 1) % c.size; bulk && (peer == partner || c.rank == partner) {
					size = c.trimmed(bulkBytes, 1<<20)
				}
				for _, sends := range absentSends {
					if c.rank == absent && sends || peer == absent && !sends {
						transfers = append(transfers, c.to(peer, size))
					} else if c.rank == absent || peer == absent {
						transfers = append(transfers, c.from(peer, size))
					}
				}
			}
			c.doing("an Exchange in which the others %s rank %d", what, absent)
			return c.exchange(transfers...)
		}}
	}
	scenes := []scene{
		withAbsent("receive a little from", false, true, true),
		withAbsent("receive much from", true, true, true),
		withAbsent("send a little to", false, false, false),
		withAbsent("send much to", true, false, false),
		withAbsent("send much to, and receive much from,", true, true, false, true),
	}
	if c.CannotSurviveLoss {
		return scenes
	}

	scenes = append(scenes, scene{collective: true, prepare: func(c *check, _ int) call {
		c.doing("Split")
		return call{run: func(ctx context.Context) error {
			_, err := c.trySplit(ctx, everyone(c.size))
			return err
		}}
	}})
	for _, k := range c.nativeKinds() {
		for _, n := range []int{50, 1 << 20 / c.size} {
			scenes = append(scenes, scene{needsAbsent: true, collective: true, prepare: func(c *check, absent int) call {
				return c.collective(k, shape{dtype: tensor.F32, n: n, parts: raggedParts, root: absent, inPlace: absent == 0, native: true})
			}})
		}
	}
	if broadcast.has(c.b) {
		scenes = append(scenes, scene{collective: true, prepare: func(c *check, absent int) call {
			return c.collective(broadcast, shape{dtype: tensor.U8, n: c.trimmed(bulkBytes, 1<<20), root: (absent + 1) % c.size, native: true})
		}})
	}
	return scenes
}

// stage is a scene on its own group.
type stage struct {
	*check
	scene
	call call
}

// stages prepares each scene on a group that newGroup makes.
func (c *check) stages(absent int, newGroup func() *check) []stage {
	var stages []stage
	for _, s := range c.scenes() {
		k := newGroup()
		stages = append(stages, stage{k, s, s.prepare(k, absent)})
	}
	return stages
}

// play runs fn for each stage at once, and returns a function that waits for them all.
func (c *check) play(stages []stage, fn func(stage)) (wait func()) {
	var plays []func(*check)
	for _, s := range stages {
		plays = append(plays, func(*check) {
			fn(s)
			c.watchdog.forget(s.check)
		})
	}
	return c.start(func(c *check) { c.together(plays...) })
}

// requireLeftAlone waits for a late write to the buffers of calls that have returned.
func (c *check) requireLeftAlone(stages []stage) {
	c.barrier()
	time.Sleep(settleTime)
	for _, s := range stages {
		s.requireRetiredUntouched()
	}
}

// relay does what package collective does with a failed collective, for the sake of the ranks that wait for this one.
func (s stage) relay(err error) {
	if err != nil && !declined(err) && s.scene.collective {
		s.b.Abort(aborting.cause(s.rank, err))
	}
}

// requireFailure requires that a call has failed if it had to, and then has the error that it should.
func (s stage) requireFailure(err error, hadTo bool, sentinel error, text, rule string) {
	if declined(err) || err == nil && !hadTo {
		return
	}
	s.require(err != nil, rule, "it returned nil")
	if sentinel != nil {
		s.fails(err, sentinel, text, rule)
	}
}

// withEitherAbsent runs fn with the first rank absent and with the last, since one of them is often special.
func (c *check) withEitherAbsent(what string, fn func(absent int, stages []stage)) {
	for _, absent := range []int{c.size - 1, 0}[:c.trimmed(2, 1)] {
		c.closingAfter(func() {
			c.doing("rank %d being absent, and %s", absent, what)
			stages := c.stages(absent, c.fresh)
			c.barrier()
			c.promptly(func() { fn(absent, stages) })
			c.requireLeftAlone(stages)
		})
	}
}

// contextEnding is a way in which the context of a call ends.
type contextEnding struct {
	what   string
	derive func(context.Context) (context.Context, context.CancelFunc)
}

func cancelledSoon(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	time.AfterFunc(settleTime, cancel)
	return ctx, cancel
}

var contextEndings = []contextEnding{
	{"is cancelled", cancelledSoon},
	{"reaches its deadline", func(ctx context.Context) (context.Context, context.CancelFunc) {
		return context.WithTimeout(ctx, settleTime)
	}},
	{"has a distant deadline and is cancelled", func(ctx context.Context) (context.Context, context.CancelFunc) {
		ctx, cancel := context.WithTimeout(ctx, time.Hour)
		time.AfterFunc(settleTime, cancel)
		return ctx, cancel
	}},
	{"has ended before it", func(ctx context.Context) (context.Context, context.CancelFunc) {
		return context.WithTimeout(ctx, -time.Second)
	}},
}

const ruleContext = "a call fails when its context ends"

// checkCancelledCalls ends the contexts of the waiting ranks. The absent rank then makes its call after all, which must
// neither write to their buffers nor read them.
func checkCancelledCalls(c *check) {
	for _, ending := range contextEndings {
		c.withEitherAbsent("the context of each call "+ending.what, func(absent int, stages []stage) {
			if c.rank != absent {
				c.play(stages, func(s stage) {
					ctx, cancel := ending.derive(c.ctx)
					defer cancel()
					s.requireFailure(s.attempt(ctx, s.call), s.needsAbsent, nil, "", ruleContext)
				})()
			}
			c.barrier()
			if c.rank == absent {
				c.play(stages, func(s stage) {
					ctx, cancel := context.WithTimeout(c.ctx, 2*settleTime)
					defer cancel()
					for _, b := range s.call.buffers {
						if b.rule != ruleSource {
							b.rule = ruleLate // A wrong result is what the others have scribbled.
						}
					}
					_ = s.attempt(ctx, s.call)
				})()
			}
		})
	}
}

// checkEndedByAbsent has the absent rank abort or close, while the others wait and before they start.
func checkEndedByAbsent(e ending) func(*check) {
	return func(c *check) {
		for _, before := range []bool{false, true} {
			when := "during the calls"
			if before {
				when = "before the calls"
			}
			c.withEitherAbsent(fmt.Sprintf("having %s each group %s", e.done, when), func(absent int, stages []stage) {
				if (c.rank == absent) != before {
					time.Sleep(settleTime)
				}
				c.play(stages, func(s stage) {
					if c.rank == absent {
						s.end(e)
						return
					}
					err := s.attempt(c.ctx, s.call)
					s.requireFailure(err, s.needsAbsent, e.sentinel, errOnPurpose.Error(), e.rule)
					if e.is(closing) {
						s.relay(err)
					}
				})()
			})
		}
	}
}

// checkEndedByCaller has each waiting rank abort or close its own group, during its call and then before it.
func checkEndedByCaller(e ending) func(*check) {
	return func(c *check) {
		c.withEitherAbsent(fmt.Sprintf("the others having %s each group during their calls", e.done), func(absent int, stages []stage) {
			if c.rank == absent {
				return
			}
			if c.CannotSurviveLoss && e.is(closing) {
				// Such a back end cannot take a send back from a rank that is still there.
				stages = slices.DeleteFunc(slices.Clone(stages), func(s stage) bool { return s.sendsToAbsent })
			}
			wait := c.play(stages, func(s stage) {
				s.requireFailure(s.attempt(c.ctx, s.call), s.needsAbsent, e.sentinel, errOnPurpose.Error(), e.rule)
			})
			time.Sleep(settleTime)
			for _, s := range stages {
				c.on(s.group).end(e)
			}
			wait()
		})

		c.doing("every rank having %s each group before its call", e.done)
		stages := c.stages(0, c.fresh)
		c.barrier()
		c.promptly(c.play(stages, func(s stage) {
			s.end(e)
			s.requireFailure(s.attempt(c.ctx, s.call), true, e.sentinel, errOnPurpose.Error(), e.rule)
		}))
	}
}

// checkKilledAbsent needs no barrier once the rank is dead, since there is none then.
func checkKilledAbsent(c *check) {
	c.doing("rank %d being killed while the others wait for it", killedRank)
	stages := c.stages(killedRank, c.fresh)
	c.barrier()
	if c.rank == killedRank {
		time.Sleep(settleTime)
		c.Kill()
		return
	}
	c.promptly(c.play(stages, func(s stage) {
		err := s.attempt(c.ctx, s.call)
		s.requireFailure(err, s.needsAbsent, backend.ErrRankLost, fmt.Sprintf("rank %d:", killedRank), ruleLost)
		s.relay(err)
	}))
}

// checkMidway interrupts calls that all ranks are making, at moments from their start to their end. Each may succeed or
// fail, but none may hang, succeed with wrong data, or touch a buffer afterwards.
func checkMidway(c *check) {
	random := c.random()
	c.repeat(c.trimmed(18, 3), 3*time.Second, func(round int) {
		c.closingAfter(func() {
			victim, how := random.IntN(c.size), []string{"cancelling", "aborting", "closing"}[round%3]
			delay := time.Duration(random.Int64N(int64(100 * time.Microsecond << (round / 3 * 2))))
			c.doing("rank %d %s after %v", victim, how, delay)
			stages := c.stages(victim, c.fresh)
			c.barrier()
			c.promptly(c.play(stages, func(s stage) {
				ctx, cancel := context.WithCancel(c.ctx)
				defer cancel()
				struck := s.start(func(k *check) {
					if c.rank == victim {
						time.Sleep(delay)
						[]func(){cancel, func() { k.end(aborting) }, func() { k.end(closing) }}[round%3]()
					}
				})
				if err := s.attempt(ctx, s.call); err != nil && !declined(err) {
					s.b.Abort(aborting.cause(s.rank, err))
				}
				struck()
			}))
			c.requireLeftAlone(stages)
		})
	})
}

// checkClosingAtOnce has each rank close as soon as its own call has returned. A slower rank must not need it any more.
func checkClosingAtOnce(c *check) {
	for _, late := range []int{0, c.size - 1} {
		c.closingAfter(func() {
			c.doing("every rank closing as soon as its call has returned, and rank %d being late", late)
			stages := c.stages(late, c.fresh)
			c.barrier()
			if c.rank == late {
				time.Sleep(settleTime)
			}
			c.play(stages, func(s stage) {
				err := s.attempt(c.ctx, s.call)
				s.require(err == nil || declined(err), ruleLastWords, "%v", err)
				s.end(closing)
			})()
			c.requireLeftAlone(stages)
		})
	}
}
