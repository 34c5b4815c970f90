package backend_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/mocknccl"
	"github.com/varflow/varflow/tensor"
)

// eachCollective makes one small call of each kind, on tensors that place has made. around runs the calls themselves.
func (r rank) eachCollective(place func(...float32) *tensor.Tensor, around func(calls func())) error {
	ctx, size, me := r.t.Context(), r.Size(), float32(r.Rank())
	var ranks, outgoing, incoming []float32
	for peer := range size {
		ranks = append(ranks, float32(peer))
		outgoing, incoming = append(outgoing, 10*me+float32(peer)), append(incoming, 10*float32(peer)+me)
	}
	// The view begins inside its block, and is 8 bytes long.
	summed, own, parts, sent := place(-1, 1, me, -1), place(me), place(ranks...), place(outgoing...)
	view := summed.Buffer().Slice(1, 3)
	broadcast, gathered, scattered, received := place(me), place(make([]float32, size)...), place(-1), place(ranks...)

	var err error
	around(func() {
		err = errors.Join(
			r.AllReduce(ctx, view, view, collective.Sum),
			r.Broadcast(ctx, broadcast.Buffer(), size-1),
			r.AllGather(ctx, gathered.Buffer(), own.Buffer()),
			r.ReduceScatter(ctx, scattered.Buffer(), parts.Buffer(), collective.Sum),
			r.AllToAll(ctx, received.Buffer(), sent.Buffer(), nil, nil))
	})
	r.assertHolds(summed, -1, float32(size), float32(size*(size-1)/2), -1)
	r.assertHolds(broadcast, float32(size-1))
	r.assertHolds(gathered, ranks...)
	r.assertHolds(scattered, me*float32(size))
	r.assertHolds(received, incoming...)
	return err
}

func justCall(calls func()) { calls() }

func TestALibraryMovesNothingThroughTheHost(t *testing.T) {
	for _, size := range []int{1, 2, 7} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			var nccl mocknccl.Plugin
			succeedOnEach(t, newRanks(t, size, nccl.Library(), backend.Job{}), func(r rank) error {
				return r.eachCollective(r.upload, func(calls func()) { assert.Zero(t, r.bytesThroughHost(calls)) })
			})
			if size == 1 {
				assert.Zero(t, nccl.Opens.Load(), "a group of one needs no library")
			} else {
				assert.EqualValues(t, size, nccl.Opens.Load())
				assert.EqualValues(t, 5*size, nccl.Starts.Load())
			}
		})
	}
}

func TestALibraryOfHostMemory(t *testing.T) {
	for _, lends := range []bool{false, true} {
		t.Run(fmt.Sprint("lends ", lends), func(t *testing.T) {
			var given tensor.Buffer
			nccl := mocknccl.Plugin{OnHost: true}
			nccl.Wrap = quirks{start: func(ctx context.Context, good backend.Communicator, call backend.Call, done func(error)) error {
				given = call.Dst
				return good.Start(ctx, call, done)
			}}.on(0)
			library := nccl.Library()
			library.AlwaysStops = lends
			ranks := newRanks(t, 3, library, backend.Job{})
			succeedOnEach(t, ranks, func(r rank) error { return r.eachCollective(vector, justCall) })
			assert.EqualValues(t, 5*3, nccl.Starts.Load())

			succeedOnEach(t, ranks, func(r rank) error { return r.eachCollective(r.upload, justCall) })
			assert.Greater(t, nccl.Starts.Load(), int64(5*3), "it gets the staged pieces of device data")

			succeedOnEach(t, ranks, func(r rank) error {
				data := make([]float32, 5000)
				err := r.AllReduce(t.Context(), tensor.BufferOf(data), tensor.BufferOf(data), collective.Sum)
				if r.Rank() == 0 {
					assert.Equal(t, lends, &data[0] == &tensor.Elements[float32](given)[0])
				}
				return err
			})
		})
	}
}

func TestALibraryOfBothMemoriesHasACommunicatorForEach(t *testing.T) {
	onHost, onDevice := mocknccl.Plugin{OnHost: true}, mocknccl.Plugin{}
	both := backend.Library{
		TakesMemoryOf: func(*device.Device) bool { return true },
		Open: func(ctx context.Context, job backend.Job, d *device.Device) (backend.Communicator, error) {
			if d == nil {
				return onHost.Library().Open(ctx, job, d)
			}
			return onDevice.Library().Open(ctx, job, d)
		},
	}
	succeedOnEach(t, newRanks(t, 2, both, backend.Job{}), func(r rank) error {
		return errors.Join(r.eachCollective(vector, justCall), r.eachCollective(r.upload, justCall), r.Close())
	})
	for _, nccl := range []*mocknccl.Plugin{&onHost, &onDevice} {
		assert.Equal(t, []int64{2, 10, 2}, []int64{nccl.Opens.Load(), nccl.Starts.Load(), nccl.Closes.Load()})
	}
}

func TestACallThatAnyRankDeclinesIsStaged(t *testing.T) {
	var nccl mocknccl.Plugin
	ranks := newRanks(t, 7, nccl.Library(), backend.Job{})
	// Only ranks 5 and 6, which are two levels below the root, can see that the parts differ.
	succeedOnEach(t, ranks, func(r rank) error {
		dstCounts, srcCounts := slices.Repeat([]int{1}, 7), slices.Repeat([]int{1}, 7)
		want, sent := []float32{0, 1, 2, 3, 4, 5, 6}, 7
		switch r.Rank() {
		case 5:
			srcCounts[6], sent = 2, 8
		case 6:
			dstCounts[5], want = 2, []float32{0, 1, 2, 3, 4, 5, 5, 6}
		}
		dst, src := r.device.Empty(tensor.F32, len(want)), r.upload(slices.Repeat([]float32{float32(r.Rank())}, sent)...)
		err := r.AllToAll(t.Context(), dst.Buffer(), src.Buffer(), dstCounts, srcCounts)
		r.assertHolds(dst, want...)
		return err
	})
	assert.Zero(t, nccl.Opens.Load())

	succeedOnEach(t, ranks, func(r rank) error { return r.sumOnes(t.Context(), r.upload(1)) })
	second := mockdevice.Open(t)
	succeedOnEach(t, ranks, func(r rank) error {
		if r.Rank() == 3 {
			r.device = second
		}
		return r.sumOnes(t.Context(), r.upload(1))
	})
	assert.EqualValues(t, 7, nccl.Starts.Load(), "a communicator is not given the memory of another device")
}

func TestRankOrderKeepsFloatSumsFromALibrary(t *testing.T) {
	asking := context.WithValue(t.Context(), ctxkey.RankOrder{}, true)
	for _, c := range []struct {
		name             string
		ctx              context.Context
		inJob, promises  bool
		op               backend.ReduceOp
		want             float32
		goesToTheLibrary bool
	}{
		{name: "not asked for", ctx: t.Context(), want: 0, goesToTheLibrary: true},
		{name: "by the job", ctx: t.Context(), inJob: true, want: 1},
		{name: "by the context", ctx: asking, want: 1},
		{name: "a maximum", ctx: t.Context(), inJob: true, op: backend.Max, want: 1e30, goesToTheLibrary: true},
		{name: "promised", ctx: asking, inJob: true, promises: true, want: 0, goesToTheLibrary: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			var nccl mocknccl.Plugin
			library := nccl.Library()
			library.AddsInRankOrder = c.promises
			succeedOnEach(t, newRanks(t, 3, library, backend.Job{RankOrder: c.inJob}), func(r rank) error {
				split, err := r.Duplicate(t.Context())
				if err != nil {
					return err
				}
				v := r.upload([]float32{1e30, -1e30, 1}[r.Rank()])
				err = split.AllReduce(c.ctx, v.Buffer(), v.Buffer(), c.op)
				r.assertHolds(v, c.want)
				return err
			})
			assert.Equal(t, c.goesToTheLibrary, nccl.Starts.Load() > 0)
		})
	}
}

func TestAGroupOpensItsCommunicatorAtItsFirstCall(t *testing.T) {
	var nccl mocknccl.Plugin
	ranks := newRanks(t, 4, nccl.Library(), backend.Job{})
	halves := slices.Clone(ranks)
	succeedOnEach(t, ranks, func(r rank) (err error) {
		half := &halves[r.Rank()]
		if half.Group, err = r.Split(t.Context(), r.Rank()%2, 10-r.Rank()); err != nil {
			return err
		}
		return errors.Join(r.eachCollective(vector, justCall), half.eachCollective(vector, justCall))
	})
	require.Zero(t, nccl.Opens.Load(), "host data needs none")

	succeedOnEach(t, halves, func(r rank) error { return errors.Join(r.eachCollective(r.upload, justCall), r.Close()) })
	assert.EqualValues(t, 4, nccl.Opens.Load())
	assert.EqualValues(t, 4, nccl.Closes.Load())
}

// hostWithExtras counts the calls of a native all-reduce that makes no promise of rank order.
type hostWithExtras struct {
	backend.Backend
	reductions *int
}

func (hostWithExtras) LocalRank() int { return 7 }

func (h hostWithExtras) AllReduce(context.Context, tensor.Buffer, tensor.Buffer, backend.ReduceOp) error {
	*h.reductions++
	return nil
}

func TestALibraryKeepsWhatItsHostBackEndHas(t *testing.T) {
	library, reductions := new(mocknccl.Plugin).Library(), 0
	b := library.Over(hostWithExtras{local.New(1)[0], &reductions}, backend.Job{})
	assert.Equal(t, 7, collective.New(b).LocalRank())

	data, reducer := vector(1).Buffer(), b.(backend.AllReducer)
	require.NoError(t, reducer.AllReduce(t.Context(), data, data, backend.Sum))
	asking := context.WithValue(t.Context(), ctxkey.RankOrder{}, true)
	require.ErrorIs(t, reducer.AllReduce(asking, data, data, backend.Sum), errors.ErrUnsupported)
	require.ErrorIs(t, b.(backend.Broadcaster).Broadcast(t.Context(), data, 0), errors.ErrUnsupported)
	assert.Equal(t, 1, reductions)

	overLocal := library.Over(local.New(1)[0], backend.Job{})
	assert.NotImplements(t, (*backend.LocalRanker)(nil), overLocal)
	assert.Implements(t, (*interface {
		ExchangeShort(ctx context.Context, sends, recvs []backend.Message) error
	})(nil), overLocal)
}

func TestALibraryNeedsItsFunctions(t *testing.T) {
	const want = "backend: a Library needs TakesMemoryOf and Open"
	assert.PanicsWithError(t, want, func() { backend.Library{}.Over(loner{}, backend.Job{}) })
	_, err := backend.Library{}.Factory(local.Open)(t.Context(), backend.Job{})
	assert.EqualError(t, err, want)
}

func TestANegativeAbortTimeoutIsRefused(t *testing.T) {
	library := new(mocknccl.Plugin).Library()
	library.AbortTimeout = -1
	_, err := library.Factory(local.Open)(t.Context(), backend.Job{})
	assert.ErrorContains(t, err, "set AlwaysStops")
}

// startAndWait makes a call of a good communicator, and blocks until it has ended.
func startAndWait(ctx context.Context, good backend.Communicator, call backend.Call) error {
	var result callback.Future
	if err := good.Start(ctx, call, result.Done); err != nil {
		return err
	}
	return result.Wait(ctx)
}

func TestACallbackMayComeInlineTwiceOrLate(t *testing.T) {
	var earlier func(error)
	for name, start := range map[string]func(context.Context, backend.Communicator, backend.Call, func(error)) error{
		"inline": func(ctx context.Context, good backend.Communicator, call backend.Call, done func(error)) error {
			done(startAndWait(ctx, good, call))
			return nil
		},
		"thrice": func(ctx context.Context, good backend.Communicator, call backend.Call, done func(error)) error {
			return good.Start(ctx, call, func(err error) {
				done(err)
				done(errOnPurpose)
				done(errOnPurpose)
			})
		},
		"again during the next call": func(ctx context.Context, good backend.Communicator, call backend.Call, done func(error)) error {
			if earlier != nil {
				earlier(errOnPurpose)
			}
			earlier = done
			return good.Start(ctx, call, done)
		},
	} {
		t.Run(name, func(t *testing.T) {
			nccl := mocknccl.Plugin{Wrap: quirks{start: start}.on(1)}
			succeedOnEach(t, newRanks(t, 3, nccl.Library(), backend.Job{}), func(r rank) error { return r.eachCollective(r.upload, justCall) })
		})
	}
}
