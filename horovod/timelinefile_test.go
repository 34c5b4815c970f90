package horovod

import (
	"context"
	"io"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
)

func TestAnErrorDoesNotWaitForATimelineOnADiskThatHangs(t *testing.T) {
	t.Parallel() // It lasts for diskPatience.
	require.NoError(t, collective.RunLocal(t.Context(), 1, func(ctx context.Context, g *collective.Group) error {
		e, err := engine.New(engine.Config{})
		require.NoError(t, err)
		defer e.Close(ctx)
		s, err := New(ctx, e, g, Config{})
		require.NoError(t, err)
		defer s.Close(ctx)
		file, err := openTimelineFile(s, filepath.Join(t.TempDir(), "t.json"), 0, true)
		require.NoError(t, err)

		file.mu.Lock() // as a write does that never returns
		for range 100 {
			e.Push(ctx, ops.Op{Name: "load", Run: func(context.Context) error { return io.EOF }})
		}
		err = e.WaitAll(ctx)
		file.mu.Unlock()

		require.ErrorIs(t, err, io.EOF)
		return file.close()
	}))
}
