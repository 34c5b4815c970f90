package testutil

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/tensor"
)

// BenchmarkBackend times all-reduces of float32 on the plugin, with ranks that are goroutines, as sub-benchmarks such as
// "ranks=2/bytes=1024". For ranks that are processes, use varflow bench.
func BenchmarkBackend(b *testing.B, p Plugin) {
	p.prepare(b)
	for _, size := range p.Sizes {
		for _, bytes := range []int{8, 1 << 10, 64 << 10, 1 << 20, 16 << 20} {
			b.Run(fmt.Sprintf("ranks=%d/bytes=%d", size, bytes), func(b *testing.B) {
				b.SetBytes(int64(bytes))
				err := collective.RunLocal(b.Context(), size, func(ctx context.Context, control *collective.Group) error {
					return timeAllReduce(ctx, b, &p, control, bytes)
				})
				if err != nil {
					b.Fatal(err)
				}
			})
		}
	}
}

func timeAllReduce(ctx context.Context, b *testing.B, p *Plugin, control *collective.Group, bytes int) (err error) {
	end, err := p.Open(ctx, backend.Job{Rank: control.Rank(), Size: control.Size(), Swap: backend.SwapThrough(control.Backend())})
	if err != nil {
		return err
	}
	g, src, dst := collective.New(end), tensor.NewBuffer(tensor.F32, bytes/4), tensor.NewBuffer(tensor.F32, bytes/4)
	defer func() { err = errors.Join(err, g.CloseWithError(err)) }()
	kernel.Fill(src, 1)
	for i := -1; i < b.N && err == nil; i++ {
		if err = g.AllReduce(ctx, dst, src, collective.Sum); i < 0 && g.Rank() == 0 {
			b.ResetTimer()
		}
	}
	if g.Rank() == 0 {
		b.StopTimer()
	}
	return err
}
