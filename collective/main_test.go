package collective_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	_ "github.com/varflow/varflow/collective/mpi"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// world is the job's group, when the tests themselves run under a launcher.
var world *collective.Group

// roles are what this binary does when a test starts it as a rank.
var roles = map[string]func(ctx context.Context, g *collective.Group) error{
	// describe says where the rank is.
	"describe": func(_ context.Context, g *collective.Group) error {
		fmt.Printf("rank %d of %d, local rank %d, on %s\n", g.Rank(), g.Size(), g.LocalRank(), g.BackendName())
		return nil
	},

	// churn moves data until something fails, or rank 0's input ends.
	"churn": func(ctx context.Context, g *collective.Group) error {
		var stop atomic.Bool
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			stop.Store(g.Rank() == 0)
		}()
		flags := make([]int32, 1<<20)
		for round := 0; flags[0] == 0; round++ {
			if round == 1 {
				fmt.Println("running")
			}
			if stop.Load() {
				flags[0] = 1
			}
			if err := g.AllReduce(ctx, tensor.BufferOf(flags), tensor.BufferOf(flags), collective.Max); err != nil {
				return err
			}
		}
		return nil
	},

	// crash has rank 1 dereference nil in an op, whose error is to reach all ranks.
	"crash": func(ctx context.Context, g *collective.Group) error {
		e, err := engine.New(engine.Config{Logger: zap.NewNop()})
		if err != nil {
			return err
		}
		defer e.Close(ctx)
		hvd, err := horovod.New(ctx, e, g, horovod.Config{})
		if err != nil {
			return err
		}
		x, targets := tensor.New[float32](1000), []*int{new(int), nil}
		e.Push(ctx, ops.Op{Name: "store", Run: func(context.Context) error {
			*targets[g.Rank()] = 1
			return nil
		}}, vars.Write(x))
		hvd.AllReduce(ctx, "x", x, x, collective.Sum)
		firstLine, _, _ := strings.Cut(fmt.Sprint(e.Wait(ctx, x)), "\n")
		fmt.Println(firstLine)
		return hvd.Close(ctx)
	},

	// desert has rank 0 abort, while rank 1 neither calls nor closes until long after the job should have ended. It does
	// not stay for ever, because on a loaded machine MPICH's launcher leaves a rank behind once in about 1,000 aborts.
	"desert": func(ctx context.Context, g *collective.Group) error {
		if abortOnRank(ctx, g, 0) {
			return nil
		}
		time.Sleep(30 * time.Second)
		return ctx.Err()
	},

	// late-to-close has rank 1 abort, while rank 0 closes only when it has read a line.
	"late-to-close": func(ctx context.Context, g *collective.Group) error {
		if abortOnRank(ctx, g, 1) {
			return nil
		}
		_, err := fmt.Scanln()
		return err
	},

	// late-to-call has rank 1 give up on a collective of MPI's own, which rank 0 enters only when it has read a line.
	"late-to-call": func(ctx context.Context, g *collective.Group) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		if g.Rank() == 1 {
			cancel(errBoom)
		} else if _, err := fmt.Scanln(); err != nil {
			return err
		}
		x := tensor.BufferOf(make([]float32, 1000))
		return g.Backend().(backend.AllReducer).AllReduce(ctx, x, x, collective.Sum)
	},

	// huge moves more than 2 GiB in one call.
	"huge": func(ctx context.Context, g *collective.Group) error {
		const n = 1<<29 + 1000
		buf := data(g.Rank(), tensor.I32, n)
		if err := g.AllReduce(ctx, buf, buf, collective.Sum); err != nil {
			return err
		}
		if g.Rank() == 1 {
			clear(buf.Bytes())
		}
		if err := g.AllGather(ctx, buf, buf.Slice(0, n*(1-g.Rank()))); err != nil {
			return err
		}
		want := tensor.Elements[int32](reduced(g.Size(), tensor.I32, 1021, collective.Sum))
		for i, x := range tensor.Elements[int32](buf) {
			if x != want[i%len(want)] {
				return fmt.Errorf("element %d is wrong", i)
			}
		}
		return nil
	},
}

// abortOnRank is called by all ranks. It has one of them abort the group, and tells whether that is this one.
//
// The barrier keeps the abort from reaching a rank that is still in Init, which would then fail. The abort may fail
// another rank's barrier instead, and that does no harm.
func abortOnRank(ctx context.Context, g *collective.Group, rank int) bool {
	_ = g.Barrier(ctx)
	if g.Rank() != rank {
		return false
	}
	g.Abort(errBoom)
	return true
}

func TestMain(m *testing.M) {
	if ranktest.Role() == "" {
		ranktest.OverlapWaits()
		goleak.VerifyTestMain(m)
	}
	roles["tests"] = func(_ context.Context, g *collective.Group) error {
		if world = g; m.Run() != 0 {
			return errors.New("some tests failed")
		}
		return nil
	}
	g, err := collective.Init(context.Background(), collective.Config{Strict: true})
	if err == nil {
		err = roles[ranktest.Role()](context.Background(), g)
		err = errors.Join(err, g.CloseWithError(err))
	}
	if err != nil {
		fmt.Println("failed:", err)
		os.Exit(1)
	}
}

func onWorld(t *testing.T, sizes []int, rank func(ctx context.Context, t *testing.T, g *collective.Group)) {
	for _, n := range sizes {
		if n > world.Size() {
			continue
		}
		g, err := world.Split(t.Context(), min(n-1-world.Rank(), 0), -1)
		require.NoError(t, err)
		if g != nil {
			rank(t.Context(), t, g)
			require.NoError(t, g.Close())
		}
	}
}
