package horovod_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// hooked is a back end, with its splits, that runs a test's code around what it does.
type hooked struct {
	backend.Backend
	*hooks
}

type hooks struct {
	// before is called with the bytes of an exchange, and with 0 before an abort or a close.
	before func(bytes int)
	after  func(recvs []backend.Message)
	// native is called where a back end would run an all-reduce of its own.
	native func(bytes int)
}

func (h hooked) AllReduce(_ context.Context, dst, _ tensor.Buffer, _ backend.ReduceOp) error {
	h.native(len(dst.Bytes()))
	return errors.ErrUnsupported
}

func (h hooked) Exchange(ctx context.Context, sends, recvs []backend.Message) error {
	bytes := 0
	for _, m := range slices.Concat(sends, recvs) {
		bytes += len(m.Data)
	}
	h.before(bytes)
	err := h.Backend.Exchange(ctx, sends, recvs)
	if err == nil && h.after != nil {
		h.after(recvs)
	}
	return err
}

func (h hooked) Abort(cause error) {
	h.before(0)
	h.Backend.Abort(cause)
}

func (h hooked) Close(cause error) error {
	h.before(0)
	return h.Backend.Close(cause)
}

func (h hooked) Split(ctx context.Context, ranks []int) (backend.Backend, error) {
	b, err := h.Backend.Split(ctx, ranks)
	if b == nil {
		return nil, err
	}
	return hooked{b, h.hooks}, err
}

// hookedCluster is cluster with hooks on one rank, which take effect once its session is open.
func hookedCluster(t *testing.T, n, victim int, cfg horovod.Config, makeHooks func() hooks, body func(ctx context.Context, t *testing.T, r rank)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var ranks sync.WaitGroup
		for _, b := range local.New(n) {
			ranks.Go(func() {
				var armed atomic.Bool
				own := makeHooks()
				active := func() bool { return b.Rank() == victim && armed.Load() }
				ctx, g := t.Context(), collective.New(hooked{b, &hooks{
					before: func(bytes int) {
						if active() && own.before != nil {
							own.before(bytes)
						}
					},
					after: func(recvs []backend.Message) {
						if active() && own.after != nil {
							own.after(recvs)
						}
					},
					native: func(bytes int) {
						if active() && own.native != nil {
							own.native(bytes)
						}
					},
				}})
				defer g.Close()
				core, logs := observer.New(zap.WarnLevel)
				e, err := engine.New(engine.Config{Workers: 1, Logger: zap.New(core), StallWarning: -1})
				if !assert.NoError(t, err) {
					return
				}
				defer e.Close(ctx)
				s, err := horovod.New(ctx, e, g, cfg)
				if !assert.NoError(t, err) {
					return
				}
				defer s.Close(ctx)
				time.Sleep(time.Second)
				armed.Store(true)
				body(ctx, t, rank{s, e, g, logs})
			})
		}
		ranks.Wait()
	})
}

// dataBytes is more than any exchange but those of a large tensor's data.
const dataBytes = 16 << 10

// transfers are the ways in which some rank takes part in moving a tensor. Each is for all ranks, and pushes their calls.
var transfers = map[string]func(ctx context.Context, r rank, x *tensor.Tensor, other int){
	"allreduce": func(ctx context.Context, r rank, x *tensor.Tensor, _ int) {
		r.AllReduce(ctx, "x", x, x, collective.Sum)
	},
	"to it": func(ctx context.Context, r rank, x *tensor.Tensor, other int) {
		r.pass(ctx, x, (other+1)%r.Size(), other)
	},
	"from it": func(ctx context.Context, r rank, x *tensor.Tensor, other int) {
		r.pass(ctx, x, other, (other+1)%r.Size())
	},
}

// pass is for all ranks. Those that take no part wait in a join for the session to end.
func (r rank) pass(ctx context.Context, x *tensor.Tensor, from, to int) {
	switch r.Rank() {
	case from:
		r.Send(ctx, "x", x, to)
	case to:
		r.Recv(ctx, "x", x, from)
	default:
		_, _ = r.Join(ctx)
	}
}

func TestARankThatStopsDuringATransferIsLoggedAndNamed(t *testing.T) {
	cfg := horovod.Config{StallWarning: time.Second, StallTimeout: 10 * time.Second}
	stopForAnHour := func() hooks {
		var stopped atomic.Bool
		resume := time.Now().Add(time.Hour)
		return hooks{before: func(bytes int) {
			if bytes > dataBytes {
				stopped.Store(true)
			}
			if stopped.Load() {
				time.Sleep(time.Until(resume))
			}
		}}
	}
	for name, transfer := range transfers {
		// With 20 ranks, rank 6 is between ranks 0 and 7.
		for _, c := range []struct{ size, victim int }{{2, 0}, {3, 2}, {20, 6}, {20, 7}} {
			t.Run(fmt.Sprint(name, c), func(t *testing.T) {
				var logged atomic.Int32
				hookedCluster(t, c.size, c.victim, cfg, stopForAnHour, func(ctx context.Context, t *testing.T, r rank) {
					start := time.Now()
					transfer(ctx, r, tensor.New[float32](1<<19), c.victim)
					_ = r.e.WaitAll(ctx)
					if r.Rank() == c.victim {
						return
					}
					blame := fmt.Sprint("rank ", c.victim)
					assert.ErrorIs(t, r.Err(), horovod.ErrStalled)
					assert.ErrorContains(t, r.Err(), "stood still for 10s, and "+blame+" does not answer")
					assert.Equal(t, c.victim, backend.BlameOf(r.Err()).LostRank)
					assert.InDelta(t, 11, time.Since(start).Seconds(), 1)
					for _, entry := range r.logs.FilterMessage("stall: a transfer stands still").All() {
						logged.Add(1)
						assert.Equal(t, blame, entry.ContextMap()["missing"])
					}
				})
				assert.Positive(t, logged.Load())
			})
		}
	}
}

// slow has each exchange of a large tensor's data take a second.
func slow() hooks {
	return hooks{before: func(bytes int) {
		if bytes > dataBytes {
			time.Sleep(time.Second)
		}
	}}
}

func TestASlowTransferIsNoStall(t *testing.T) {
	cfg := horovod.Config{StallWarning: 2 * time.Second, StallTimeout: 3 * time.Second}
	for name, transfer := range transfers {
		t.Run(name, func(t *testing.T) {
			hookedCluster(t, 2, 1, cfg, slow, func(ctx context.Context, t *testing.T, r rank) {
				start := time.Now()
				transfer(ctx, r, tensor.New[float32](3<<20), 1)
				assert.NoError(t, r.e.WaitAll(ctx))
				assert.Greater(t, time.Since(start), 2*cfg.StallTimeout)
				assert.Empty(t, r.logs.All())
			})
		})
	}
}

func TestAnyLongTransferShowsItsProgress(t *testing.T) {
	// The largest exchange of each must take less than the time-out, and all of them more.
	mebibyteASecond := func() hooks {
		return hooks{before: func(bytes int) { time.Sleep(time.Duration(bytes>>20) * time.Second) }}
	}
	for name, c := range map[string]struct {
		ranks   int
		timeout time.Duration
		push    func(ctx context.Context, r rank)
	}{
		"Adasum": {2, 10 * time.Second, func(ctx context.Context, r rank) {
			x := tensor.New[float32](4 << 20)
			r.AllReduce(ctx, "x", x, x, horovod.Adasum)
		}},
		"a gather from many": {9, 40 * time.Second, func(ctx context.Context, r rank) {
			r.AllGather(ctx, "x", new(horovod.Output), tensor.New[uint8](3<<20))
		}},
		"with a rank that has no part in it": {3, 6 * time.Second, func(ctx context.Context, r rank) {
			rows := []int{32 << 20, 0, 0}[r.Rank()]
			r.AllToAll(ctx, "x", new(horovod.Output), tensor.New[uint8](rows), []int{0, rows, 0})
			time.Sleep(time.Second)
			r.sum(ctx, "next", 1)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			hookedCluster(t, c.ranks, 1, horovod.Config{StallTimeout: c.timeout}, mebibyteASecond, func(ctx context.Context, t *testing.T, r rank) {
				start := time.Now()
				c.push(ctx, r)
				assert.NoError(t, r.e.WaitAll(ctx))
				if r.Rank() == 1 {
					assert.Greater(t, time.Since(start), c.timeout)
				}
			})
		})
	}
}

func TestARankThatStopsBetweenTransfersGetsTheBlame(t *testing.T) {
	stopForADay := func() hooks {
		resume := time.Now().Add(24 * time.Hour)
		return hooks{before: func(int) { time.Sleep(time.Until(resume)) }}
	}
	for _, c := range [][2]int{{3, 0}, {3, 1}, {3, 2}, {20, 7}} {
		size, victim := c[0], c[1]
		hookedCluster(t, size, victim, horovod.Config{}, stopForADay, func(ctx context.Context, t *testing.T, r rank) {
			if r.Rank() == victim {
				time.Sleep(48 * time.Hour)
				return
			}
			err := r.e.Wait(ctx, r.sum(ctx, "x", 1))
			assert.ErrorIs(t, err, horovod.ErrStalled)
			assert.Equal(t, victim, backend.BlameOf(err).LostRank, err)
		})
	}
}

func TestALoggerMayBlockAndCallTheSession(t *testing.T) {
	var session atomic.Pointer[horovod.Session]
	var calls atomic.Int32
	core, _ := observer.New(zap.WarnLevel)
	logger := zap.New(core, zap.Hooks(func(zapcore.Entry) error {
		calls.Add(1)
		err := session.Load().Err()
		time.Sleep(24 * time.Hour)
		return err
	}))
	cluster(t, 3, horovod.Config{Logger: logger}, func(ctx context.Context, t *testing.T, r rank) {
		start := time.Now()
		switch r.Rank() {
		case 1:
			session.Store(r.Session)
		case 2:
			time.Sleep(2 * time.Minute)
		}
		r.want(ctx, t, r.sum(ctx, "x", 1), 6)
		assert.NoError(t, r.Close(ctx))
		assert.Equal(t, 2*time.Minute, time.Since(start))
		time.Sleep(48 * time.Hour)
	})
	assert.EqualValues(t, 2, calls.Load(), "the root and the rank that waits")
}

func TestALongAllReduceOfTheBackEndsOwnIsNoStall(t *testing.T) {
	eightMiBASecond := func() hooks {
		return hooks{native: func(bytes int) { time.Sleep(time.Duration(bytes>>23) * time.Second) }}
	}
	hookedCluster(t, 2, 1, horovod.Config{StallTimeout: 3 * time.Second}, eightMiBASecond, func(ctx context.Context, t *testing.T, r rank) {
		x := tensor.New[float64](4<<20 + 1)
		last := &tensor.Data[float64](x)[4<<20]
		*last = 1
		r.AllReduce(ctx, "x", x, x, collective.Sum)
		assert.NoError(t, r.e.WaitAll(ctx))
		assert.InDelta(t, 2, *last, 0)
	})
}

func TestAnUrgentSendOvertakesALongOne(t *testing.T) {
	hookedCluster(t, 2, 1, horovod.Config{}, slow, func(ctx context.Context, t *testing.T, r rank) {
		start := time.Now()
		r.pass(ctx, tensor.New[uint8](10<<20), 1, 0)
		time.Sleep(1500 * time.Millisecond)
		urgent := floats(float32(r.Rank()))
		if r.Rank() == 1 {
			r.Send(ctx, "urgent", urgent, 0)
		} else {
			r.Recv(ctx, "urgent", urgent, 1, horovod.Priority(1))
			r.want(ctx, t, urgent, 1)
			assert.Less(t, time.Since(start), 5*time.Second)
		}
		assert.NoError(t, r.e.WaitAll(ctx))
		assert.GreaterOrEqual(t, time.Since(start), 10*time.Second)
	})
}

func TestACloseWhoseContextHasEndedStillSendsItsDecisions(t *testing.T) {
	lagging := func() hooks { return hooks{before: func(int) { time.Sleep(10 * time.Millisecond) }} }
	hookedCluster(t, 2, 0, horovod.Config{}, lagging, func(ctx context.Context, t *testing.T, r rank) {
		x := floats(1)
		r.Barrier(ctx, "x", x)
		r.want(ctx, t, x, 1)
		ended, cancel := context.WithCancel(ctx)
		cancel()
		assert.NoError(t, r.Close(ended))
	})
}

func TestAnErrorWhoseMethodsPanicStillReachesTheOthers(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		x := floats(1)
		if r.Rank() == 1 {
			r.e.Push(ctx, ops.Op{Name: "load", Run: func(context.Context) error { return (*os.PathError)(nil) }}, vars.Overwrite(x))
		}
		r.AllReduce(ctx, "x", x, x, collective.Sum)
		assertBlames(t, r.e.Wait(ctx, x), 1, `op "load": <nil>`)
		r.want(ctx, t, r.sum(ctx, "x", 1), 3)
	})
}

func TestABackEndThatCrashesFailsTheCallOnAllRanks(t *testing.T) {
	crashes := map[string]func(){"panic: broken": func() { panic("broken") }, "Goexit": runtime.Goexit}
	for text, crash := range crashes {
		for name, transfer := range transfers {
			for _, from := range []int{1, dataBytes} { // while the ranks negotiate, or while they transfer
				t.Run(fmt.Sprint(text, name, from), func(t *testing.T) {
					crashing := func() hooks {
						return hooks{before: func(bytes int) {
							if bytes >= from {
								crash()
							}
						}}
					}
					hookedCluster(t, 2, 1, horovod.Config{}, crashing, func(ctx context.Context, t *testing.T, r rank) {
						transfer(ctx, r, tensor.New[float32](1<<20), 1)
						err := r.e.WaitAll(ctx)
						assert.ErrorContains(t, err, text)
						assert.ErrorIs(t, r.Err(), collective.ErrAborted)
						assertBlames(t, r.Err(), 1, text)
					})
				})
			}
		}
	}
}

// A flipped bit in a tensor's data gives a wrong value, which only the transport could prevent. Anywhere else, it must
// neither crash nor hang a rank.
func TestAFlippedBitDoesNotCrashARank(t *testing.T) {
	cfg := horovod.Config{StallWarning: -1, StallTimeout: time.Second}
	found := 0
	for seed := range 600 {
		flipping := func() hooks {
			var messages atomic.Int32
			return hooks{after: func(recvs []backend.Message) {
				for _, m := range recvs {
					if len(m.Data) > 0 && int(messages.Add(1)) == 1+seed%20 {
						bit := seed * 37 % (8 * len(m.Data))
						m.Data[bit/8] ^= 1 << (bit % 8)
					}
				}
			}}
		}
		var ends [2]error
		hookedCluster(t, 2, seed%2, cfg, flipping, func(ctx context.Context, _ *testing.T, r rank) {
			x, rows := tensor.New[float32](4, 100), tensor.New[float32](2, 100)
			r.AllGather(ctx, "gather", new(horovod.Output), x)
			r.AllToAll(ctx, "exchange", new(horovod.Output), x, nil)
			r.Gather(ctx, "rows", rows, x, tensor.Wrap([]int64{0, 7}))
			r.pass(ctx, rows, 0, 1)
			_ = r.e.WaitAll(ctx)
			time.Sleep(time.Minute)
			ends[r.Rank()] = r.Err()
			time.Sleep(time.Minute)
		})
		if errors.Is(ends[seed%2], wire.ErrMalformed) {
			found++
			assert.ErrorIs(t, ends[1-seed%2], collective.ErrAborted, "seed %d", seed)
		}
	}
	assert.Positive(t, found)
}
