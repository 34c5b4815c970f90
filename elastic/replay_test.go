package elastic_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/internal/testsupport/replaytest"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func TestEachReplayIsACommit(t *testing.T) {
	ranks := newJob(t, 2, 2).newRanks(2)
	for _, r := range ranks {
		r.start(func(ctx context.Context, v *elastic.View) error {
			var result vars.Ref
			input := new(vars.Var)
			replay := replaytest.Record(t, r.engine, func(ctx context.Context) {
				result = v.Commit(ctx, increment(ctx, r.count, vars.Update), input)
			})
			for step := range 5 {
				r.engine.Push(ctx, ops.Op{Name: "load", Run: func(context.Context) error {
					if step == 2 && v.Rank() == 1 {
						return errBadBatch
					}
					return nil
				}}, vars.Overwrite(input))
				replay(ctx)
				assert.Equal(t, step == 2, errors.Is(r.engine.Wait(ctx, result), elastic.ErrSkipped))
			}
			return nil
		})
	}
	for _, r := range ranks {
		assert.NoError(t, r.wait())
		assert.EqualValues(t, 4, *scalar(r.count))
	}
}
