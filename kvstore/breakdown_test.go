package kvstore_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil"
)

// faultyJob runs body on three workers, with a fault on one call of one of them, which may abort a second later.
func faultyJob(t *testing.T, fault testutil.Fault, abort bool, run body) {
	faultyJobOf(t, kvstore.Config{Updater: twice}, fault, abort, run)
}

func faultyJobOf(t *testing.T, cfg kvstore.Config, fault testutil.Fault, abort bool, run body) {
	fault.Optional = true // The tests sweep over calls, and past the last.
	synctest.Test(t, func(t *testing.T) {
		var ranks, working sync.WaitGroup
		working.Add(3)
		for _, b := range local.New(3) {
			ranks.Go(func() {
				g := collective.New(testutil.Inject(b, 0, fault))
				defer g.Close()
				if abort && g.Rank() == fault.Rank {
					defer time.AfterFunc(time.Second, func() { g.Abort(io.EOF) }).Stop()
				}
				finish := sync.OnceFunc(working.Done)
				defer finish()
				_ = runRank(t.Context(), t, g, cfg, func(ctx context.Context, w worker) {
					run(ctx, w)
					finish()
					working.Wait() // so that no worker is released by another's Close
				})
			})
		}
		ranks.Wait()
	})
}

func pushAndPull(ctx context.Context, w worker) {
	w.Init(ctx, "w", filled(0))
	for range 4 {
		w.Push(ctx, "w", filled(1))
	}
	out := filled(0)
	w.Pull(ctx, "w", out)
	if err := w.e.Wait(ctx, out); err == nil {
		assert.Equal(w.t, []float32{4 * 2 * 3}, tensor.Data[float32](out))
	} else {
		assert.True(w.t, errors.Is(err, collective.ErrAborted) || errors.Is(err, collective.ErrRankLost), err)
	}
}

// A fault in the workers' session can leave one worker with the decision on a round, and another without.
func TestNoWorkerWaitsForOneWhoseSessionHasEnded(t *testing.T) {
	for n := range 3 * 90 {
		faultyJob(t, testutil.Fault{Kind: testutil.Fail, Rank: n % 3, Call: 1 + n/3}, false, pushAndPull)
	}
}

func TestNoWorkerWaitsInACheckpointForOneThatHasFailed(t *testing.T) {
	dir := ranktest.MemoryDir(t)
	for n := range 3 * 40 {
		for _, kind := range []testutil.FaultKind{testutil.Fail, testutil.Cut} {
			faultyJobOf(t, kvstore.Config{Dir: dir}, testutil.Fault{Kind: kind, Rank: n % 3, Call: 1 + n/3*3}, false, func(ctx context.Context, w worker) {
				w.Init(ctx, "w", filled(5))
				_, err := w.Save(ctx, kvstore.CheckpointInfo{}, 1)
				if errors.Join(err, loadLatest(ctx, w.fixture)) == nil {
					assert.NoError(t, w.e.WaitAll(ctx))
				}
			})
		}
	}
	saved, damaged, err := modelstore.Latest(dir)
	require.NoError(t, errors.Join(append(damaged, err)...))
	require.Equal(t, []float32{5}, tensor.Data[float32](saved.Tensors["w"]))
}

func TestAnAbortEndsAStoreAtAnyPoint(t *testing.T) {
	for n := range 3 * 40 {
		faultyJob(t, testutil.Fault{Kind: testutil.Hang, Rank: n % 3, Call: 1 + n/3}, true, pushAndPull)
	}
}

// That is what a deferred Close does after a signal.
func TestACloseWithAnEndedContextLeavesNoServerWaiting(t *testing.T) {
	for range 10 {
		cluster(t, 4, kvstore.Config{Servers: 2}, func(ctx context.Context, w worker) {
			w.Init(ctx, "w", filled(1)) // One of the servers gets no key, and so no link to the workers.
			w.holds(ctx, "w", 1)
			if w.g.Rank() == 1 {
				time.Sleep(time.Second)
				ended, cancel := context.WithCancel(ctx)
				cancel()
				_ = w.Close(ended)
			}
		})
	}
}

// lingering is a back end whose sends return long after they have arrived, and use their data until then.
type lingering struct {
	backend.Backend
	t *testing.T
}

func (l lingering) Exchange(ctx context.Context, sends, recvs []backend.Message) error {
	var before [][]byte
	for _, m := range sends {
		before = append(before, slices.Clone(m.Data))
	}
	err := l.Backend.Exchange(ctx, sends, recvs)
	for i, m := range sends {
		time.Sleep(time.Millisecond) // of the simulated clock
		assert.True(l.t, bytes.Equal(before[i], m.Data), "the data changed during its send")
	}
	return err
}

func (l lingering) Split(ctx context.Context, ranks []int) (backend.Backend, error) {
	b, err := l.Backend.Split(ctx, ranks)
	if b == nil {
		return nil, err
	}
	return lingering{b, l.t}, err
}

func TestAPushHoldsItsValueUntilItsSendHasReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ranks sync.WaitGroup
		for rank, b := range local.New(2) {
			ranks.Go(func() {
				if rank == 0 {
					b = lingering{b, t}
				}
				g := collective.New(b)
				defer g.Close()
				assert.NoError(t, runRank(t.Context(), t, g, kvstore.Config{Servers: 1}, func(ctx context.Context, w worker) {
					for _, n := range []int{100, 5000} { // with its request, and after a fetch
						x := filled(1, n)
						w.Init(ctx, "w", x)
						w.Push(ctx, "w", x)
						linalg.Fill(ctx, w.e, x, 2)
						w.holds(ctx, "w", 1, n)
					}
				}))
			})
		}
		ranks.Wait()
	})
}
