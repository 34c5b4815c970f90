package collective_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/collective/shm"
	"github.com/varflow/varflow/collective/tcp"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
)

var (
	errBoom = errors.New("boom")
	dtypes  = []tensor.DType{tensor.F16, tensor.BF16, tensor.F32, tensor.F64, tensor.I8, tensor.U8, tensor.I32, tensor.I64}
	allOps  = []collective.ReduceOp{collective.Sum, collective.Average, collective.Min, collective.Max, collective.Product}
)

// plain hides a back end's native collectives, and counts its traffic.
type plain struct {
	backend.Backend
	rounds, sent, received int
}

func (p *plain) Exchange(ctx context.Context, sends, recvs []backend.Message) error {
	p.rounds++
	for _, m := range sends {
		p.sent += len(m.Data)
	}
	for _, m := range recvs {
		p.received += len(m.Data)
	}
	return p.Backend.Exchange(ctx, sends, recvs)
}

// transports make the ends of a group, all in this process.
var transports = map[string]func(t testing.TB, n int) []backend.Backend{
	"local": func(_ testing.TB, n int) []backend.Backend { return local.New(n) },
	"shared": func(_ testing.TB, n int) []backend.Backend {
		ends := local.New(n)
		for r, b := range ends {
			ends[r] = struct{ backend.Backend }{b}
		}
		return ends
	},
	"tcp": opened(tcp.Open, backend.Network{}),
	"tls": opened(tcp.Open, backend.Network{Secret: "a secret", TLS: true}),
}

func init() {
	if collective.Available("shm") {
		transports["shm"] = opened(shm.Open, backend.Network{})
	}
}

func opened(open backend.Factory, network backend.Network) func(t testing.TB, n int) []backend.Backend {
	return func(t testing.TB, n int) []backend.Backend {
		ends := local.New(n)
		var ranks sync.WaitGroup
		for r := range ends {
			ranks.Go(func() {
				var err error
				ends[r], err = open(t.Context(), backend.Job{Rank: r, Size: n, Swap: backend.SwapThrough(ends[r]), Network: network})
				assert.NoError(t, err)
			})
		}
		ranks.Wait()
		return ends
	}
}

func runEnds(t testing.TB, ends []backend.Backend, rank func(ctx context.Context, g *collective.Group)) {
	var ranks sync.WaitGroup
	for _, b := range ends {
		ranks.Go(func() {
			g := collective.New(b)
			defer func() { assert.NoError(t, g.Close()) }()
			rank(t.Context(), g)
		})
	}
	ranks.Wait()
}

// shared runs rank at each group size, on a transport that has no collectives of its own.
func shared(t *testing.T, sizes []int, rank func(ctx context.Context, t *testing.T, g *collective.Group)) {
	for _, n := range sizes {
		t.Run(strconv.Itoa(n), func(t *testing.T) {
			runEnds(t, transports["shared"](t, n), func(ctx context.Context, g *collective.Group) { rank(ctx, t, g) })
		})
	}
}

// everywhere runs rank on each transport and group size, or under a launcher on parts of its job.
func everywhere(t *testing.T, sizes []int, rank func(ctx context.Context, t *testing.T, g *collective.Group)) {
	if world != nil {
		onWorld(t, sizes, rank)
		return
	}
	for name, ends := range transports {
		for _, n := range sizes {
			t.Run(fmt.Sprintf("%s/%d", name, n), func(t *testing.T) {
				runEnds(t, ends(t, n), func(ctx context.Context, g *collective.Group) { rank(ctx, t, g) })
			})
		}
	}
}

// data returns what a rank contributes. Floats vary widely in size, so that the order of adding shows.
func data(rank int, dtype tensor.DType, n int) tensor.Buffer {
	const period = 1021
	b := tensor.NewBuffer(dtype, n)
	random := rand.New(rand.NewPCG(uint64(rank), 7))
	for i := range min(n, period) {
		x := float64(random.IntN(100))
		if dtype.IsFloat() {
			x = math.Ldexp(random.NormFloat64(), random.IntN(5)-2)
		}
		kernel.Fill(b.Slice(i, i+1), x)
	}
	for filled := period * dtype.Size(); filled < len(b.Bytes()); filled *= 2 {
		copy(b.Bytes()[filled:], b.Bytes()[:filled])
	}
	return b
}

// reduced is the serial result for a group of the given size.
func reduced(size int, dtype tensor.DType, n int, op collective.ReduceOp) tensor.Buffer {
	var srcs [][]byte
	for r := range size {
		srcs = append(srcs, data(r, dtype, n).Bytes())
	}
	want := tensor.NewBuffer(dtype, n)
	kernel.Reduce(dtype, kernel.Op(op), [][]byte{want.Bytes()}, srcs)
	return want
}

func assertSame(t testing.TB, want, got tensor.Buffer, context ...any) {
	t.Helper()
	assert.True(t, bytes.Equal(want.Bytes(), got.Bytes()), "wrong data: %v", context)
}

func assertBlames(t testing.TB, err error, rank int, sentinel error) {
	t.Helper()
	if rankErr, ok := errors.AsType[*collective.RankError](err); assert.True(t, ok, "not a RankError: %v", err) {
		assert.Equal(t, rank, rankErr.Rank, "%v", err)
		assert.ErrorIs(t, err, sentinel)
	}
}
