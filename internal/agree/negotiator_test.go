package agree

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/tensor"
)

// The tests of package horovod cover the negotiator through a session. These cover what a session does not do.

func onTwoRanks(t *testing.T, body func(ctx context.Context, g *collective.Group) error) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { require.NoError(t, collective.RunLocal(t.Context(), 2, body)) })
}

func TestABatchMayBeFinishedLaterByAnotherGoroutine(t *testing.T) {
	onTwoRanks(t, func(ctx context.Context, g *collective.Group) error {
		n, err := Open(ctx, g, Config[int]{BatchBytes: 1, Logger: zap.NewNop(), Left: errors.New("left")})
		if err != nil {
			return err
		}
		for _, name := range []string{"a", "b", "c"} {
			c, err := n.Begin(name)
			if err != nil {
				return err
			}
			n.Offer(c, &Offer{Bytes: 1})
		}

		// Each of rank 0's transfers takes a second, and each of rank 1's a minute.
		start, duration := time.Now(), []time.Duration{time.Second, time.Minute}[g.Rank()]
		var finished atomic.Int32
		for i, name := range []string{"a", "b", "c"} {
			b, _ := n.NextBatch()
			if assert.Len(t, b.Uses, 1) {
				assert.Equal(t, name, b.Uses[0].Name)
			}
			assert.Equal(t, time.Duration(i)*time.Second, time.Since(start), "the root decides when it has finished the last")
			time.AfterFunc(duration, func() {
				finished.Add(1)
				n.Finish(b, nil)
			})
		}
		err = n.Close(ctx)
		assert.EqualValues(t, 3, finished.Load(), "Close waits for the transfers")
		return err
	})
}

func TestACloseWhoseContextHasEndedLetsABatchBeGivenBack(t *testing.T) {
	onTwoRanks(t, func(ctx context.Context, g *collective.Group) error {
		n, err := Open(ctx, g, Config[int]{Left: errors.New("left")})
		if err != nil {
			return err
		}
		c, err := n.Begin("x")
		if err != nil {
			return err
		}
		n.Offer(c, &Offer{})
		b, _ := n.NextBatch()
		time.AfterFunc(time.Millisecond, func() { n.Finish(b, nil) })
		ended, cancel := context.WithCancel(ctx)
		cancel()
		return n.Close(ended)
	})
}

func TestAPieceThatComesAfterARankHasLeftIsNoReasonToAbort(t *testing.T) {
	onTwoRanks(t, func(ctx context.Context, g *collective.Group) error {
		n, err := Open(ctx, g, Config[int]{})
		if err != nil {
			return err
		}
		peer := 1 - g.Rank()
		if _, err = n.BeginReceive("x", peer); err != nil {
			return err
		}
		n.Abandon(errors.New("left"))
		err = n.receiveLocked(n.pairs[peer], peer, &message{signal: piece{transfer: 0, bytes: 4}})
		assert.ErrorIs(t, err, collective.ErrRankLost)
		return nil
	})
}

func TestRanksOfDifferentVersionsAreRefused(t *testing.T) {
	onTwoRanks(t, func(ctx context.Context, g *collective.Group) error {
		if g.Rank() == 1 {
			versions := tensor.BufferOf([]int32{99, -99})
			return g.AllReduce(ctx, versions, versions, collective.Max)
		}
		_, err := Open(ctx, g, Config[int]{})
		assert.ErrorIs(t, err, collective.ErrMismatch)
		assert.ErrorContains(t, err, "and 99 of its protocol")
		return nil
	})
}

func TestALinkCarriesHeadsOfAnyLength(t *testing.T) {
	lengths := []int{1, fragmentBytes - checksumBytes - 1, fragmentBytes - checksumBytes, fragmentBytes, 3*fragmentBytes + 5}
	errDone := errors.New("done")
	onTwoRanks(t, func(_ context.Context, g *collective.Group) error {
		l, frames := NewLink(g, 1-g.Rank()), 0
		if g.Rank() == 0 {
			l.Wake()
			l.Write(func(f *Frame) bool {
				f.Head = append(f.Head, bytes.Repeat([]byte{byte(frames)}, lengths[frames])...)
				f.Payloads = append(f.Payloads, tensor.BufferOf([]byte{7, byte(frames)}))
				frames++
				l.Wake()
				return frames == len(lengths)
			}, func(_ *Frame, err error) { assert.NoError(t, err) })
			return nil
		}
		assert.Equal(t, errDone, l.Read(func(head []byte) error {
			assert.True(t, bytes.Equal(bytes.Repeat([]byte{byte(frames)}, lengths[frames]), head))
			payload := make([]byte, 2)
			assert.NoError(t, l.ReadPayload(tensor.BufferOf(payload)))
			assert.Equal(t, []byte{7, byte(frames)}, payload)
			if frames++; frames == len(lengths) {
				return errDone
			}
			return nil
		}))
		return nil
	})
}

func TestALinkRefusesWhatIsNoFrame(t *testing.T) {
	for _, length := range []int{0, 3, 10, fragmentBytes + 1} {
		onTwoRanks(t, func(ctx context.Context, g *collective.Group) error {
			if g.Rank() == 0 {
				return g.Send(ctx, tensor.BufferOf(bytes.Repeat([]byte{1}, length)), 1)
			}
			assert.ErrorIs(t, NewLink(g, 0).Read(nil), wire.ErrMalformed)
			return nil
		})
	}
}
