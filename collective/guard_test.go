package collective_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/tensor"
)

// crashing is a back end whose Exchange crashes, and whose Abort may too.
type crashing struct {
	backend.Backend
	crash       func()
	cannotAbort bool
}

func (c crashing) Exchange(context.Context, []backend.Message, []backend.Message) error {
	c.crash()
	return nil
}

func (c crashing) Abort(cause error) {
	if c.cannotAbort {
		panic("nor can it abort")
	}
	c.Backend.Abort(cause)
}

func TestABackEndThatCrashesFailsItsCallOnAllRanks(t *testing.T) {
	calls := map[string]func(ctx context.Context, g *collective.Group) error{
		"collective": func(ctx context.Context, g *collective.Group) error { return g.Barrier(ctx) },
		"recv":       func(ctx context.Context, g *collective.Group) error { return g.Recv(ctx, tensor.Buffer{}, 1-g.Rank()) },
	}
	for text, broken := range map[string]crashing{
		"panicked: panic: a bug":   {crash: func() { panic("a bug") }},
		"panic: rank 0: rank lost": {crash: func() { panic(backend.Lost(0, errBoom)) }},
		"called runtime.Goexit":    {crash: runtime.Goexit},
		"a second bug":             {crash: func() { panic("a second bug") }, cannotAbort: true},
	} {
		for name, call := range calls {
			t.Run(name+"/"+text, func(t *testing.T) {
				ends := local.New(2)
				broken.Backend = ends[1]
				runEnds(t, []backend.Backend{&plain{Backend: ends[0]}, broken}, func(ctx context.Context, g *collective.Group) {
					var caller sync.WaitGroup
					caller.Go(func() { assert.Error(t, call(ctx, g)) })
					caller.Wait()
					err := call(ctx, g)
					assertBlames(t, err, 1, collective.ErrAborted)
					assert.ErrorContains(t, err, text)
				})
			})
		}
	}
}

// flipping is a back end that flips one bit of the first message that it receives.
type flipping struct {
	backend.Backend
	bit int
}

func (f flipping) Exchange(ctx context.Context, sends, recvs []backend.Message) error {
	err := f.Backend.Exchange(ctx, sends, recvs)
	recvs[0].Data[f.bit/8] ^= 1 << (f.bit % 8)
	return err
}

func TestADamagedLengthNeverReachesTheReceiver(t *testing.T) {
	const describingBits = 24 * 8
	for bit := range describingBits {
		ends := local.New(2)
		runEnds(t, []backend.Backend{ends[0], flipping{ends[1], bit}}, func(ctx context.Context, g *collective.Group) {
			if g.Rank() == 0 {
				_ = g.Send(ctx, tensor.BufferOf([]float32{1}), 1) // the abort may come before it has returned
				return
			}
			err := g.RecvFunc(ctx, 0, func(dtype tensor.DType, n int) (tensor.Buffer, error) {
				t.Errorf("with bit %d flipped, the receiver was asked for room for %d %v", bit, n, dtype)
				return tensor.Buffer{}, errBoom
			})
			assert.ErrorIs(t, err, collective.ErrAborted, "bit %d", bit)
		})
	}
}

func TestAUsersSentinelMayShareATextWithOurs(t *testing.T) {
	collective.RegisterError(errUsersMismatch)
	collective.RegisterError(collective.ErrMismatch)
	travelled := func(err error) error { return backend.DecodeError(backend.EncodeError(err)) }
	require.ErrorIs(t, travelled(errUsersMismatch), errUsersMismatch)
	require.NotErrorIs(t, travelled(errUsersMismatch), collective.ErrMismatch)
	require.ErrorIs(t, travelled(collective.ErrMismatch), collective.ErrMismatch)
	require.NotErrorIs(t, travelled(collective.ErrMismatch), errUsersMismatch)
	require.Panics(t, func() { collective.RegisterError(errors.New("mismatch")) })
}

var errUsersMismatch = errors.New("mismatch")
