package testutil_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil"
)

var errBoom = errors.New("boom")

// recorder is a test that is allowed to fail.
type recorder struct {
	testing.TB
	failures string
	cleanups []func()
}

func (r *recorder) Error(args ...any)                 { r.failures += fmt.Sprint(args...) }
func (r *recorder) Errorf(format string, args ...any) { r.failures += fmt.Sprintf(format, args...) }
func (r *recorder) Cleanup(fn func())                 { r.cleanups = append(r.cleanups, fn) }

func failuresOf(t *testing.T, test func(testing.TB)) string {
	r := &recorder{TB: t}
	test(r)
	for _, cleanup := range r.cleanups {
		cleanup()
	}
	return r.failures
}

func doing(fn func()) ops.Op {
	return ops.Op{Name: "op", Run: func(context.Context) error {
		fn()
		return nil
	}}
}

func TestEngineFindsWhatATestLeavesBehind(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	for want, op := range map[string]ops.Op{
		"^$":                      doing(func() {}),
		"helpers_test.go:.*boom":  {Invalid: errBoom},
		"unexpected goroutines":   doing(func() { go func() { <-release }() }),
		"dropped without being c": {Async: func(context.Context, callback.Done) {}},
	} {
		require.Regexp(t, want, failuresOf(t, func(t testing.TB) { testutil.Engine(t, engine.Config{}).Push(t.Context(), op) }))
	}
}

func TestCluster(t *testing.T) {
	testutil.Cluster(t, 3, func(ctx context.Context, r testutil.Rank) error {
		x := tensor.Wrap([]int32{int32(r.Group.Rank())})
		r.Session.AllReduce(ctx, "x", x, x, collective.Sum)
		err := r.Engine.Wait(ctx, x)
		assert.Equal(t, []int32{3}, tensor.Data[int32](x))
		return err
	})
	require.Contains(t, failuresOf(t, func(t testing.TB) {
		testutil.Cluster(t, 2, func(ctx context.Context, r testutil.Rank) error {
			if x := tensor.New[int32](); r.Group.Rank() == 0 {
				r.Session.AllReduce(ctx, "alone", x, x, collective.Sum)
			}
			return nil
		})
	}), "rank 1: rank lost")
}

// injected all-reduces twice on three ranks, and returns each rank's last sum and first error.
func injected(t *testing.T, seed uint64, faults ...testutil.Fault) (sums [3][]int32, errs [3]error, took time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var ranks sync.WaitGroup
		for r, b := range local.New(3) {
			ranks.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+r)*time.Minute)
				defer cancel()
				g := collective.New(testutil.Inject(b, seed, faults...))
				defer g.Close()
				sums[r] = make([]int32, 100)
				for i := 0; i < 2 && errs[r] == nil; i++ { // each takes two exchanges: the check, and the data
					errs[r] = g.AllReduce(ctx, tensor.BufferOf(sums[r]), tensor.BufferOf(slices.Repeat([]int32{1}, 100)), collective.Sum)
				}
			})
		}
		ranks.Wait()
		took = time.Since(start)
	})
	return sums, errs, took
}

func TestInject(t *testing.T) {
	for kind, want := range map[testutil.FaultKind]string{
		testutil.Fail: "rank 1: group aborted: injected fault", testutil.Cut: "rank 1: rank lost: injected fault",
		testutil.Hang: "rank 0: group aborted: context deadline exceeded",
	} {
		_, errs, _ := injected(t, 1, testutil.Fault{Kind: kind, Rank: 1, Call: 3})
		for _, err := range errs {
			require.EqualError(t, err, want)
		}
	}

	corrupt := testutil.Fault{Kind: testutil.Corrupt, Rank: 2, Call: 4}
	sums, errs, _ := injected(t, 1, corrupt)
	require.Equal(t, [3]error{}, errs)
	require.Equal(t, sums[0], sums[1])
	require.NotEqual(t, sums[0], sums[2])
	again, _, _ := injected(t, 1, corrupt)
	other, _, _ := injected(t, 2, corrupt)
	require.Equal(t, sums, again)
	require.NotEqual(t, sums, other)

	sums, errs, took := injected(t, 1, testutil.Fault{Kind: testutil.Delay, Rank: testutil.AllRanks, Probability: 0.5, Delay: time.Second})
	require.Equal(t, [3]error{}, errs)
	require.Equal(t, sums[0], sums[2])
	require.InDelta(t, 2, took.Seconds(), 1.999)
}

func TestAGoodAsyncOpPasses(t *testing.T) {
	testutil.TestAsyncOp(t, func(data []byte, failure error) ops.Op {
		return ops.Op{Name: "copy", Async: func(ctx context.Context, done callback.Done) {
			callback.Go(done, func() error {
				clear(data)
				return cmp.Or(failure, ctx.Err())
			})
		}}
	})
}
