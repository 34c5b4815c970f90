package collective_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func upload(d *mockdevice.Device, b tensor.Buffer) tensor.Buffer {
	return d.Upload(tensor.On(new(vars.Var), b)).Buffer()
}

func download(t testing.TB, b tensor.Buffer) tensor.Buffer {
	return mockdevice.Download(t, tensor.On(new(vars.Var), b)).Buffer()
}

// randomCall is one rank's side of a collective that all ranks have drawn from one seed.
type randomCall struct {
	name           string
	dtype          tensor.DType
	dstLen, srcLen int
	run            func(dst, src tensor.Buffer) error
}

func drawCall(ctx context.Context, g *collective.Group, common *rand.Rand, kind, partBytes int) randomCall {
	c := randomCall{dtype: dtypes[common.IntN(len(dtypes))]}
	if kind < 2 && g.BackendName() == "mpi" {
		c.dtype = tensor.I32 // The order in which it adds floats depends on the length.
	}
	if kind >= 2 && common.IntN(4) == 0 {
		c.dtype = tensor.C64
	}
	op, root := allOps[common.IntN(len(allOps))], common.IntN(g.Size())
	drawLength := func() int {
		return min(common.IntN(4), 1) * (partBytes/2 + common.IntN(partBytes/2+1)) / c.dtype.Size()
	}
	var own, total int
	for r := range g.Size() {
		n := drawLength()
		total += n
		if r == g.Rank() {
			own = n
		}
	}
	switch kind {
	case 0:
		c.name, c.dstLen, c.srcLen = "AllReduce", total, total
		c.run = func(dst, src tensor.Buffer) error { return g.AllReduce(ctx, dst, src, op) }
	case 1:
		c.name, c.dstLen, c.srcLen = "ReduceScatter", own, total
		c.run = func(dst, src tensor.Buffer) error { return g.ReduceScatter(ctx, dst, src, op) }
	case 2:
		c.name, c.dstLen, c.srcLen = "AllGather", total, own
		c.run = func(dst, src tensor.Buffer) error { return g.AllGather(ctx, dst, src) }
	case 3:
		c.name, c.dstLen = "Broadcast", total
		c.run = func(dst, _ tensor.Buffer) error { return g.Broadcast(ctx, dst, root) }
	default:
		dstCounts, srcCounts := make([]int, g.Size()), make([]int, g.Size())
		for from := range g.Size() {
			for to := range g.Size() {
				n := drawLength()
				if to == g.Rank() {
					dstCounts[from], c.dstLen = n, c.dstLen+n
				}
				if from == g.Rank() {
					srcCounts[to], c.srcLen = n, c.srcLen+n
				}
			}
		}
		c.name = "AllToAll"
		c.run = func(dst, src tensor.Buffer) error { return g.AllToAll(ctx, dst, src, dstCounts, srcCounts) }
	}
	return c
}

// compareWithHost makes a call on host memory, and again with each buffer in a random place. Half of the time the two lie
// in one block, where they may overlap. All of that block must end the same.
func compareWithHost(t *testing.T, c randomCall, own *rand.Rand, devices []*mockdevice.Device, rank int) {
	place := func(b tensor.Buffer) tensor.Buffer {
		if i := own.IntN(len(devices) + 1); i < len(devices) {
			return upload(devices[i], b)
		}
		return download(t, b)
	}
	n := max(c.dstLen, c.srcLen) + 3
	block := func(seed int) tensor.Buffer {
		if !c.dtype.HasArithmetic() {
			return tensortest.Noise(seed, c.dtype, n).Buffer()
		}
		return data(seed, c.dtype, n)
	}
	hostDst, hostSrc := block(rank), block(rank+100)
	dst, src := place(hostDst), place(hostSrc)
	if own.IntN(2) == 0 {
		hostSrc, src = hostDst, dst
	}
	dstAt, srcAt := own.IntN(n-c.dstLen+1), own.IntN(n-c.srcLen+1)

	assert.NoError(t, c.run(hostDst.Slice(dstAt, dstAt+c.dstLen), hostSrc.Slice(srcAt, srcAt+c.srcLen)))
	assert.NoError(t, c.run(dst.Slice(dstAt, dstAt+c.dstLen), src.Slice(srcAt, srcAt+c.srcLen)))
	assertSame(t, hostDst, download(t, dst), c.name, c.dtype, c.dstLen, c.srcLen)
	assertSame(t, hostSrc, download(t, src), c.name, "its source")
}

func TestDeviceBuffersGetTheBitsOfHostOnes(t *testing.T) {
	everywhere(t, []int{1, 3}, func(ctx context.Context, t *testing.T, g *collective.Group) {
		devices := []*mockdevice.Device{mockdevice.Open(t), mockdevice.Open(t)}
		common, own := rand.New(rand.NewPCG(1, 2)), rand.New(rand.NewPCG(3, uint64(g.Rank())))
		for i := range 60 {
			compareWithHost(t, drawCall(ctx, g, common, i%5, []int{16, 600, 20_000}[i%3]), own, devices, g.Rank())
		}
	})
}

func TestDeviceBuffersOfManyPieces(t *testing.T) {
	runEnds(t, local.New(3), func(ctx context.Context, g *collective.Group) {
		d := mockdevice.Open(t)
		common, own := rand.New(rand.NewPCG(4, 5)), rand.New(rand.NewPCG(6, uint64(g.Rank())))
		for i := range 10 {
			compareWithHost(t, drawCall(ctx, g, common, i%5, 2*staging.PieceBytes), own, []*mockdevice.Device{d}, g.Rank())
		}
	})
}

func TestStagingIsBounded(t *testing.T) {
	runEnds(t, local.New(2), func(ctx context.Context, g *collective.Group) {
		d := mockdevice.Open(t)
		b := d.Zeros(tensor.F32, 32<<20/4).Buffer()
		half := d.Zeros(tensor.F32, b.Len()/2).Buffer()
		assert.NoError(t, g.AllReduce(ctx, b, b, collective.Sum))
		counts := d.Mock.Counts()
		assert.Equal(t, staging.Size(b), counts.Downloaded, "each byte comes to the host once")
		assert.LessOrEqual(t, d.Stats().PeakPageLocked, int64(2*staging.PieceBytes))

		assert.NoError(t, g.AllGather(ctx, b, half))
		assert.NoError(t, g.ReduceScatter(ctx, half, b, collective.Sum))
		assert.NoError(t, g.AllToAll(ctx, half, b.Slice(0, half.Len()), nil, nil))
		assert.LessOrEqual(t, d.Stats().PeakPageLocked, int64(4*staging.PieceBytes))
	})
}

func TestStagedCallsInPlaceTakeNoMoreDeviceMemory(t *testing.T) {
	runEnds(t, local.New(2), func(ctx context.Context, g *collective.Group) {
		const half = staging.PieceBytes/4 + 1000
		d := mockdevice.Open(t)
		b := upload(d, data(g.Rank(), tensor.F32, 2*half))
		before := d.Stats().PeakInUse
		from := g.Rank() * half
		assert.NoError(t, g.ReduceScatter(ctx, b.Slice(from, from+half), b, collective.Sum))
		assertSame(t, reduced(2, tensor.F32, 2*half, collective.Sum).Slice(from, from+half), download(t, b.Slice(from, from+half)))
		assert.NoError(t, g.AllToAll(ctx, b, b, nil, nil))
		assert.Equal(t, before, d.Stats().PeakInUse)
	})
}

func TestSendAndRecvOfDeviceBuffers(t *testing.T) {
	runEnds(t, local.New(2), func(ctx context.Context, g *collective.Group) {
		d := mockdevice.Open(t)
		for _, n := range []int{0, 1, 20, 21, 4<<20 + 3} {
			for onDevice := 1; onDevice <= 3; onDevice++ { // a bit for each rank
				want := data(0, tensor.F16, n)
				b := data(g.Rank(), tensor.F16, n)
				if onDevice>>g.Rank()&1 != 0 {
					b = upload(d, b)
				}
				if g.Rank() == 0 {
					assert.NoError(t, g.Send(ctx, b, 1))
				} else {
					assert.NoError(t, g.Recv(ctx, b, 0))
				}
				assertSame(t, want, download(t, b), n, onDevice)
			}
		}
	})
}

func TestRunningOutOfDeviceMemoryFailsOneCallOnAllRanks(t *testing.T) {
	everywhere(t, []int{1, 3}, func(ctx context.Context, t *testing.T, g *collective.Group) {
		const n = 3 << 10
		last := g.Size() - 1
		d := mockdevice.OpenWith(t, &mockdevice.Accelerator{Capacity: n})
		b := tensor.NewBuffer(tensor.F32, n)
		if g.Rank() == last {
			b = d.Empty(tensor.F32, n).Buffer()
		}
		part := b.Slice(0, n/g.Size())
		for _, err := range []error{
			g.AllReduce(ctx, b, b, collective.Sum), g.Broadcast(ctx, b, 0), g.AllGather(ctx, b, part),
			g.ReduceScatter(ctx, part, b, collective.Sum), g.AllToAll(ctx, b, b, nil, nil),
		} {
			assertBlames(t, err, last, device.ErrOutOfMemory)
			assert.ErrorContains(t, err, "mock:0: taking 12 KiB of device memory")
		}

		small := upload(d, tensor.BufferOf([]int32{1}))
		assert.NoError(t, g.AllReduce(ctx, small, small, collective.Sum))
		assert.Equal(t, []int32{int32(g.Size())}, tensor.Elements[int32](download(t, small)))
	})
}

func TestARecvThatFindsNoDeviceMemoryDropsItsMessage(t *testing.T) {
	runEnds(t, local.New(2), func(ctx context.Context, g *collective.Group) {
		d := mockdevice.OpenWith(t, &mockdevice.Accelerator{Capacity: 1000})
		tooLarge := d.Empty(tensor.F32, 1000).Buffer()
		if g.Rank() == 0 {
			assert.ErrorIs(t, g.Send(ctx, tooLarge, 1), device.ErrOutOfMemory, "which sends nothing")
			assert.NoError(t, g.Send(ctx, tensor.NewBuffer(tensor.F32, 1000), 1))
		} else {
			assert.ErrorIs(t, g.Recv(ctx, tooLarge, 0), device.ErrOutOfMemory)
		}
		assert.NoError(t, g.Barrier(ctx))
	})
}

func TestAMismatchOfDeviceBuffersLeavesTheGroupUsable(t *testing.T) {
	runEnds(t, local.New(2), func(ctx context.Context, g *collective.Group) {
		d := mockdevice.Open(t)
		b := d.Zeros(tensor.F32, 4+2*g.Rank()).Buffer()
		assert.ErrorIs(t, g.AllReduce(ctx, b, b, collective.Sum), collective.ErrMismatch)
		assert.ErrorIs(t, g.AllToAll(ctx, b, b, nil, nil), collective.ErrMismatch)
		assert.ErrorIs(t, g.AllGather(ctx, b.Slice(0, 4), b.Slice(0, 1)), collective.ErrMismatch)
		assert.ErrorIs(t, g.Broadcast(ctx, b.Slice(0, 4), 2), collective.ErrMismatch)
		assert.NoError(t, g.AllReduce(ctx, b.Slice(0, 4), b.Slice(0, 4), collective.Sum))
	})
}

func TestAFaultInACopyReachesAllRanks(t *testing.T) {
	for _, lasting := range []bool{false, true} {
		t.Run(fmt.Sprint("lasting=", lasting), func(t *testing.T) {
			runEnds(t, local.New(3), func(ctx context.Context, g *collective.Group) {
				d := mockdevice.Open(t)
				b := upload(d, data(g.Rank(), tensor.F32, 1000))
				if g.Rank() == 1 && lasting {
					d.Mock.Lose(errBoom)
				} else if g.Rank() == 1 {
					d.Mock.FailNext(errBoom)
				}
				err := g.AllReduce(ctx, b, b, collective.Sum)
				assertBlames(t, err, 1, collective.ErrAborted)
				assert.ErrorContains(t, err, "boom")
			})
		})
	}
}

// deviceSummer is a back end whose all-reduce takes the memory of one device, and no other.
type deviceSummer struct {
	backend.Backend
	device *device.Device
	calls  int
	during func() // if set, is called in each all-reduce
}

func (s *deviceSummer) TakesMemoryOf(d *device.Device) bool { return d == s.device }

func (s *deviceSummer) AllReduce(_ context.Context, dst, src tensor.Buffer, _ backend.ReduceOp) error {
	if device.Of(dst) != s.device || device.Of(src) != s.device {
		return errBoom
	}
	s.calls++
	if s.during != nil {
		s.during()
	}
	return nil
}

func TestABackendIsGivenOnlyTheMemoryThatItTakes(t *testing.T) {
	ends := local.New(2)
	devices := []*mockdevice.Device{mockdevice.Open(t), mockdevice.Open(t)}
	for r := range ends {
		ends[r] = &deviceSummer{Backend: ends[r], device: devices[r].Device}
	}
	runEnds(t, ends, func(ctx context.Context, g *collective.Group) {
		own, other, host := devices[g.Rank()], devices[1-g.Rank()], data(0, tensor.F32, 1000)
		onOwn := upload(own, host)
		for _, c := range []struct {
			name     string
			dst, src [2]tensor.Buffer // by rank
			calls    int
		}{
			{"all on the host", [2]tensor.Buffer{host, host}, [2]tensor.Buffer{host, host}, 0},
			{"one rank on the host", [2]tensor.Buffer{onOwn, host}, [2]tensor.Buffer{onOwn, host}, 0},
			{"one source on the host", [2]tensor.Buffer{onOwn, onOwn}, [2]tensor.Buffer{onOwn, host}, 0},
			{"one on another device", [2]tensor.Buffer{onOwn, upload(other, host)}, [2]tensor.Buffer{onOwn, onOwn}, 0},
			{"all on their own", [2]tensor.Buffer{onOwn, onOwn}, [2]tensor.Buffer{onOwn, onOwn}, 1},
		} {
			assert.NoError(t, g.AllReduce(ctx, c.dst[g.Rank()], c.src[g.Rank()], collective.Sum), c.name)
			assert.Equal(t, c.calls, ends[g.Rank()].(*deviceSummer).calls, c.name)
		}
	})
}

func TestADeviceStaysOpenWhileABackendHasItsMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, ends, closed := mockdevice.Open(t), local.New(2), make(chan error, 1)
		ends[1] = &deviceSummer{Backend: ends[1], device: mockdevice.Open(t).Device}
		ends[0] = &deviceSummer{Backend: ends[0], device: d.Device, during: func() {
			go func() { closed <- d.Close() }()
			synctest.Wait()
			assert.Empty(t, closed)
		}}
		runEnds(t, ends, func(ctx context.Context, g *collective.Group) {
			b := ends[g.Rank()].(*deviceSummer).device.Zeros(tensor.F32, 1).Buffer()
			assert.NoError(t, g.AllReduce(ctx, b, b, collective.Sum))
		})
		assert.NoError(t, <-closed)
	})
}
