package collective

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/internal/comm/flight"
)

// slowDisk holds a record up until it is closed.
type slowDisk chan struct{}

func (d slowDisk) Copy() flight.LogRecord {
	<-d
	return flight.LogRecord{}
}

func TestAnAbortWaitsForItsRecordButNotForLong(t *testing.T) {
	t.Setenv(flight.Variable, t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		disk, began := make(slowDisk), time.Now()
		defer synctest.Wait()
		defer close(disk)
		assert.NoError(t, RunLocal(t.Context(), 2, func(ctx context.Context, g *Group) error {
			if g.Rank() == 0 {
				g.flight.recorder.Add(disk)
				g.Abort(errors.New("bad batch"))
			}
			assert.ErrorIs(t, g.Barrier(ctx), ErrAborted)
			assert.Equal(t, 2*time.Second, time.Since(began))
			return nil
		}))
	})
}
