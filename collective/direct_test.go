package collective_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/race"
	"github.com/varflow/varflow/internal/testsupport/testsize"
	"github.com/varflow/varflow/tensor"
)

// inMemory runs rank on the back ends whose ranks share memory, after a first call, from which on a small group is direct.
func inMemory(t *testing.T, sizes []int, rank func(ctx context.Context, t *testing.T, g *collective.Group)) {
	for _, name := range []string{"local", "shm"} {
		for _, n := range sizes {
			t.Run(fmt.Sprintf("%s/%d", name, n), func(t *testing.T) {
				if transports[name] == nil {
					t.Skip("this system has no such back end")
				}
				runEnds(t, transports[name](t, n), func(ctx context.Context, g *collective.Group) {
					assert.NoError(t, g.Barrier(ctx))
					rank(ctx, t, g)
				})
			})
		}
	}
}

// edges are the sizes in bytes at which a part changes its way: into a line, a header, a frame, a loan or a ring.
var edges = []int{0, 32, 40, 56, 96, 4088, 4 << 10, 8 << 10, 16 << 10, 32 << 10}

// script draws the same calls on every rank.
type script struct {
	*rand.Rand
	edges []int
}

// length is a number of float32 at an edge, or one beside it.
func (s script) length() int { return max(s.edges[s.IntN(len(s.edges))]/4+s.IntN(3)-1, 0) }

func (s script) lengths(n int) (lengths, offsets []int) {
	offsets = []int{0}
	for i := range n {
		lengths = append(lengths, s.length())
		offsets = append(offsets, offsets[i]+lengths[i])
	}
	return lengths, offsets
}

// step makes one call, and checks it. Each has other data, so that what an earlier one has left behind shows.
func (s script) step(ctx context.Context, t *testing.T, g *collective.Group) {
	me, ranks, salt := g.Rank(), g.Size(), s.IntN(500)
	fresh := func(rank, n int) tensor.Buffer { return data(rank, tensor.F32, salt+n).Slice(salt, salt+n) }
	sum := func(n int) tensor.Buffer {
		return reduced(ranks, tensor.F32, salt+n, collective.Sum).Slice(salt, salt+n)
	}
	inPlace := s.IntN(2) == 0
	unlessInPlace := func(place tensor.Buffer) tensor.Buffer {
		if inPlace {
			return place
		}
		return tensor.NewBuffer(tensor.F32, place.Len())
	}
	lengths, offsets := s.lengths(ranks)
	total, from, to := offsets[ranks], offsets[me], offsets[me+1]

	switch s.IntN(5) {
	case 0:
		src := fresh(me, lengths[0])
		dst := unlessInPlace(src)
		assert.NoError(t, g.AllReduce(ctx, dst, src, collective.Sum))
		assertSame(t, sum(lengths[0]), dst, "AllReduce", lengths[0])
	case 1:
		buf, root := fresh(me, lengths[0]), s.IntN(ranks)
		assert.NoError(t, g.Broadcast(ctx, buf, root))
		assertSame(t, fresh(root, lengths[0]), buf, "Broadcast", lengths[0])
	case 2:
		src := fresh(me, total)
		dst := unlessInPlace(src.Slice(from, to))
		assert.NoError(t, g.ReduceScatter(ctx, dst, src, collective.Sum))
		assertSame(t, sum(total).Slice(from, to), dst, "ReduceScatter", lengths)
	case 3:
		dst := tensor.NewBuffer(tensor.F32, total)
		src := unlessInPlace(dst.Slice(0, lengths[me]))
		copy(src.Bytes(), fresh(me, lengths[me]).Bytes())
		assert.NoError(t, g.AllGather(ctx, dst, src))
		for r, n := range lengths {
			assertSame(t, fresh(r, n), dst.Slice(offsets[r], offsets[r+1]), "AllGather", lengths)
		}
	default:
		var srcCounts, dstCounts []int
		var want []byte
		for sender := range ranks {
			counts, starts := s.lengths(ranks)
			if sender == me {
				srcCounts, total = counts, starts[ranks]
			}
			dstCounts = append(dstCounts, counts[me])
			want = append(want, fresh(sender, starts[me+1]).Slice(starts[me], starts[me+1]).Bytes()...)
		}
		dst := tensor.NewBuffer(tensor.F32, len(want)/4)
		assert.NoError(t, g.AllToAll(ctx, dst, fresh(me, total), dstCounts, srcCounts))
		assertSame(t, tensor.BufferOfBytes(tensor.U8, want), dst, "AllToAll", dstCounts)
	}
}

func TestRandomCallsAtEveryEdge(t *testing.T) {
	run := func(steps int, edges []int) func(context.Context, *testing.T, *collective.Group) {
		return func(ctx context.Context, t *testing.T, g *collective.Group) {
			s := script{rand.New(rand.NewPCG(1, uint64(g.Size()))), edges}
			for range steps / g.Size() {
				s.step(ctx, t, g)
			}
		}
	}
	inMemory(t, []int{1, 2, 3, 8, 9}, run(testsize.Choose(200, 400), edges))
	inMemory(t, []int{2, 3}, run(40, []int{0, 1 << 10, 16 << 10, 512 << 10, 512 << 10, 4 << 20}))
}

func TestOneRankMayWrapItsBackEnd(t *testing.T) {
	for name, open := range transports {
		t.Run(name, func(t *testing.T) {
			ends := open(t, 3)
			ends[1] = struct{ backend.Backend }{ends[1]}
			runEnds(t, ends, func(ctx context.Context, g *collective.Group) {
				for _, n := range []int{1, 10, 1000, 10_000, 1} {
					all := tensor.NewBuffer(tensor.F32, 3*n)
					assert.NoError(t, g.AllGather(ctx, all, data(g.Rank(), tensor.F32, n)))
					assertSame(t, data(2, tensor.F32, n), all.Slice(2*n, 3*n), n)
				}
			})
		})
	}
}

func TestAMismatchInADirectGroupChangesNothing(t *testing.T) {
	inMemory(t, []int{3}, func(ctx context.Context, t *testing.T, g *collective.Group) {
		for _, lengths := range [][]int{{1, 1, 2}, {0, 1000, 1000}, {1024, 1025, 1024}, {1, 100_000, 1}} {
			n := lengths[g.Rank()]
			buf := data(g.Rank(), tensor.F32, n)
			assert.ErrorIs(t, g.AllReduce(ctx, buf, buf, collective.Sum), collective.ErrMismatch)
			assert.ErrorIs(t, g.Broadcast(ctx, buf, 1), collective.ErrMismatch)
			assertSame(t, data(g.Rank(), tensor.F32, n), buf)

			all := data(g.Rank(), tensor.F32, 3*n)
			assert.ErrorContains(t, g.AllToAll(ctx, all, tensor.NewBuffer(tensor.F32, 3*n), nil, nil), "which expects")
			assertSame(t, data(g.Rank(), tensor.F32, 3*n), all)
		}
		x := []int32{1}
		assert.ErrorContains(t, g.Broadcast(ctx, tensor.BufferOf(x), 3), "no such root", "a fault that all ranks share")
		assert.NoError(t, g.AllReduce(ctx, tensor.BufferOf(x), tensor.BufferOf(x), collective.Sum))
		assert.Equal(t, []int32{3}, x)
	})
}

func TestACollectiveOfADirectGroupMeetsASendOrARecv(t *testing.T) {
	calls := map[string]func(ctx context.Context, g *collective.Group, buf tensor.Buffer) error{
		"met a Send of rank 1": func(ctx context.Context, g *collective.Group, buf tensor.Buffer) error {
			return g.Send(ctx, buf, 0)
		},
		"rank 1 called Recv, and rank 0 AllReduce": func(ctx context.Context, g *collective.Group, buf tensor.Buffer) error {
			return g.Recv(ctx, buf, 0)
		},
	}
	for want, call := range calls {
		for _, n := range []int{1, 1000} {
			var done sync.Map // for each test, a channel that keeps rank 1 from leaving before rank 0 has failed
			inMemory(t, []int{2}, func(ctx context.Context, t *testing.T, g *collective.Group) {
				failed, _ := done.LoadOrStore(t, make(chan struct{}))
				buf := tensor.NewBuffer(tensor.F32, n)
				if g.Rank() == 1 {
					_ = call(ctx, g, buf)
					<-failed.(chan struct{})
					return
				}
				assert.ErrorContains(t, g.AllReduce(ctx, buf, buf, collective.Sum), want)
				close(failed.(chan struct{}))
			})
		}
	}
}

func TestASmallCollectiveAllocatesNothing(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector allocates")
	}
	// Rank 0 alone, so that no wait for another allocates a bell.
	g := collective.New(echo{})
	whole, other, half := data(0, tensor.F32, 256), data(0, tensor.F32, 256), data(0, tensor.F32, 128)
	calls := func() {
		errs := []error{
			g.AllReduce(t.Context(), other, whole, collective.Sum), g.ReduceScatter(t.Context(), half, whole, collective.Sum),
			g.AllGather(t.Context(), other, half), g.Broadcast(t.Context(), whole, 0), g.Barrier(t.Context()),
		}
		if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
			t.Fatal(errs[i])
		}
	}
	calls()
	require.Zero(t, testing.AllocsPerRun(10, calls))
}

// echo is rank 0 of 2, whose peer sends whatever it is sent.
type echo struct{ backend.Backend }

func (echo) Rank() int { return 0 }

func (echo) Size() int { return 2 }

func (echo) Exchange(_ context.Context, sends, recvs []backend.Message) error {
	copy(recvs[0].Data, sends[0].Data)
	return nil
}

func (e echo) ExchangeShort(ctx context.Context, sends, recvs []backend.Message) error {
	return e.Exchange(ctx, sends, recvs)
}
