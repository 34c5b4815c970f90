package collective_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/replaytest"
	"github.com/varflow/varflow/tensor"
)

func TestCallsThatOneRankTriesToRecordLeaveTheGroupInStep(t *testing.T) {
	e, err := engine.New(engine.Config{})
	require.NoError(t, err)
	defer e.Close(t.Context())
	require.NoError(t, collective.RunLocal(t.Context(), 2, func(ctx context.Context, g *collective.Group) error {
		x := []int32{1}
		buf := tensor.BufferOf(x)
		if g.Rank() == 0 {
			replaytest.Refused(t, e, "Group.AllReduce", func(ctx context.Context) error { return g.AllReduce(ctx, buf, buf, collective.Sum) })
			replaytest.Refused(t, e, "Group.Send", func(ctx context.Context) error { return g.Send(ctx, buf, 1) })
			replaytest.Refused(t, e, "Group.Barrier", func(ctx context.Context) error {
				ended, cancel := context.WithCancel(ctx) // which would abort the group, if the call were made
				cancel()
				return g.Barrier(ended)
			})
			replaytest.Refused(t, e, "Job.Swap", func(ctx context.Context) error {
				_, err := backend.SwapThrough(g.Backend())(ctx, nil)
				return err
			})
		}
		err := g.AllReduce(ctx, buf, buf, collective.Sum)
		assert.Equal(t, []int32{2}, x)
		return err
	}))
}
