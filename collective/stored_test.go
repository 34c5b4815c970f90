package collective_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/tensor"
)

func noise(seed int, dtype tensor.DType, n int) tensor.Buffer {
	return tensortest.Noise(seed, dtype, n).Buffer()
}

// moveStored checks each call that only moves data, with parts of about n elements.
func moveStored(ctx context.Context, t *testing.T, g *collective.Group, dtype tensor.DType, n int) {
	root := g.Size() - 1
	buf := noise(g.Rank(), dtype, n)
	assert.NoError(t, g.Broadcast(ctx, buf, root))
	assertSame(t, noise(root, dtype, n), buf, "Broadcast", dtype, n)

	// Rank r has r times n elements, so rank 0 has none.
	start := func(rank int) int { return n * rank * (rank - 1) / 2 }
	want, all := noise(7, dtype, start(g.Size())), tensor.NewBuffer(dtype, start(g.Size()))
	assert.NoError(t, g.AllGather(ctx, all, want.Slice(start(g.Rank()), start(g.Rank()+1))))
	assertSame(t, want, all, "AllGather", dtype, n)

	// Each rank sends r times n elements to rank r.
	var srcCounts []int
	for rank := range g.Size() {
		srcCounts = append(srcCounts, rank*n)
	}
	each := g.Rank() * n
	dst := tensor.NewBuffer(dtype, each*g.Size())
	assert.NoError(t, g.AllToAll(ctx, dst, noise(g.Rank(), dtype, all.Len()), slices.Repeat([]int{each}, g.Size()), srcCounts))
	for rank := range g.Size() {
		sent := noise(rank, dtype, all.Len()).Slice(start(g.Rank()), start(g.Rank()+1))
		assertSame(t, sent, dst.Slice(rank*each, (rank+1)*each), "AllToAll", dtype, n)
	}

	switch {
	case g.Size() == 1:
	case g.Rank() == 0:
		assert.NoError(t, g.Send(ctx, noise(8, dtype, n), 1))
		assert.NoError(t, g.Send(ctx, noise(9, dtype, n), 1))
	case g.Rank() == 1:
		assert.ErrorIs(t, g.Recv(ctx, tensor.NewBuffer(tensor.U8, len(buf.Bytes())), 0), collective.ErrMismatch)
		assert.NoError(t, g.Recv(ctx, buf, 0))
		assertSame(t, noise(9, dtype, n), buf, "Recv", dtype, n)
	}
}

// reduceStored checks that every reduction of n elements is refused, and changes nothing.
func reduceStored(ctx context.Context, t *testing.T, g *collective.Group, dtype tensor.DType, n int) {
	src, dst := noise(1, dtype, n*g.Size()), noise(2, dtype, n*g.Size())
	for _, op := range allOps {
		for _, err := range []error{g.AllReduce(ctx, dst, src, op), g.ReduceScatter(ctx, dst.Slice(0, n), src, op)} {
			assertBlames(t, err, 0, collective.ErrMismatch)
			assert.ErrorContains(t, err, " "+dtype.String())
			assert.ErrorContains(t, err, "has no arithmetic")
		}
	}
	assertSame(t, noise(2, dtype, dst.Len()), dst, "a refused reduction", dtype, n)
}

func TestStoredDTypesMoveAndAreNeverReduced(t *testing.T) {
	everywhere(t, []int{1, 3}, func(ctx context.Context, t *testing.T, g *collective.Group) {
		for _, dtype := range tensortest.StoredDTypes() {
			for _, n := range []int{0, 1, 67} {
				moveStored(ctx, t, g, dtype, n)
			}
		}
		// A reduction is refused before its size or its bytes matter, so a dtype of each size stands for the others.
		for _, dtype := range []tensor.DType{tensor.F8E4M3, tensor.I16, tensor.U32, tensor.C64} {
			reduceStored(ctx, t, g, dtype, 3000)
			moveStored(ctx, t, g, dtype, 70_001)
		}
	})
}

// picky has every native collective, and checks what it is given before it leaves the call to the shared algorithm.
type picky struct {
	backend.Backend
	t     *testing.T
	moves int
}

func (p *picky) move(buf tensor.Buffer, counts ...int) error {
	p.moves++
	total := 0
	for _, n := range counts {
		total += n
	}
	assert.Equal(p.t, tensor.U8, buf.DType())
	assert.Equal(p.t, buf.Len(), total)
	return errors.ErrUnsupported
}

func (p *picky) Broadcast(_ context.Context, buf tensor.Buffer, _ int) error {
	return p.move(buf, buf.Len())
}

func (p *picky) AllGather(_ context.Context, buf tensor.Buffer, counts []int) error {
	return p.move(buf, counts...)
}

func (p *picky) AllToAll(_ context.Context, dst, src tensor.Buffer, dstCounts, srcCounts []int) error {
	return errors.Join(p.move(dst, dstCounts...), p.move(src, srcCounts...))
}

func (p *picky) AllReduce(context.Context, tensor.Buffer, tensor.Buffer, backend.ReduceOp) error {
	return errBoom
}

func (p *picky) ReduceScatter(context.Context, tensor.Buffer, tensor.Buffer, []int, backend.ReduceOp) error {
	return errBoom
}

func TestABackEndNeverSeesAStoredDType(t *testing.T) {
	ends := local.New(2)
	first := &picky{Backend: ends[0], t: t}
	runEnds(t, []backend.Backend{first, &picky{Backend: ends[1], t: t}}, func(ctx context.Context, g *collective.Group) {
		for _, dtype := range tensortest.StoredDTypes() {
			reduceStored(ctx, t, g, dtype, 0)
			reduceStored(ctx, t, g, dtype, 67)
			moveStored(ctx, t, g, dtype, 67)
		}
	})
	assert.Equal(t, 4*len(tensortest.StoredDTypes()), first.moves)
}

func TestOneRanksStoredDTypeFailsAReductionOnAll(t *testing.T) {
	shared(t, []int{3}, func(ctx context.Context, t *testing.T, g *collective.Group) {
		buf := tensor.NewBuffer([]tensor.DType{tensor.I32, tensor.U32, tensor.I32}[g.Rank()], 2)
		err := g.AllReduce(ctx, buf, buf, collective.Max)
		assertBlames(t, err, 1, collective.ErrMismatch)
		assert.ErrorContains(t, err, "AllReduce (max) of 2 uint32: the dtype has no arithmetic")
		assert.NoError(t, g.AllReduce(ctx, tensor.Buffer{}, tensor.Buffer{}, collective.Sum))
	})
}

// newer sends a dtype that this version does not have.
type newer struct{ backend.Backend }

func (n newer) Exchange(ctx context.Context, sends, recvs []backend.Message) error {
	const dtypeInHeader = 1
	sends[0].Data[dtypeInHeader] = 200
	return n.Backend.Exchange(ctx, sends, recvs)
}

func TestAMessageOfAnUnknownDTypeAbortsTheGroup(t *testing.T) {
	for name, open := range transports {
		t.Run(name, func(t *testing.T) {
			ends := open(t, 2)
			ends[0] = newer{ends[0]}
			runEnds(t, ends, func(ctx context.Context, g *collective.Group) {
				if g.Rank() == 0 {
					_ = g.Send(ctx, tensor.NewBuffer(tensor.U8, 100), 1) // It succeeds if the back end buffers it.
					return
				}
				err := g.RecvFunc(ctx, 0, func(dtype tensor.DType, n int) (tensor.Buffer, error) { return tensor.NewBuffer(dtype, n), nil })
				assert.ErrorIs(t, err, collective.ErrAborted)
				assert.ErrorContains(t, err, "rank 0 sent 100 DType(200), which rank 1 does not know")
			})
		})
	}
}
