package horovod_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// These tests read the file while the session is open, which is what a rank that was killed at that moment would leave.

func timelineIn(t *testing.T) (path string) {
	path = filepath.Join(t.TempDir(), "t.json")
	t.Setenv("HOROVOD_TIMELINE", path)
	return path
}

func readTimeline(t *testing.T, path string) *trace.Trace {
	text, err := os.ReadFile(path)
	assert.NoError(t, err)
	traces, err := trace.Read(strings.NewReader(string(text)))
	if !assert.NoError(t, err) {
		return &trace.Trace{}
	}
	return traces[0]
}

func (r rank) pushEmpty(ctx context.Context, t *testing.T, name string) {
	r.e.Push(ctx, ops.Op{Name: name, Run: func(context.Context) error { return nil }})
	assert.NoError(t, r.e.WaitAll(ctx))
}

func TestATimelineIsWholeFromTheStartAndShowsAStall(t *testing.T) {
	path := timelineIn(t)
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		if r.Rank() == 0 {
			assert.Empty(t, readTimeline(t, path).Events)
		}
		r.want(ctx, t, r.sum(ctx, "early", 1), 3)
		if r.Rank() == 1 {
			time.Sleep(3500 * time.Millisecond)
			assert.Regexp(t, `(?s)still running.*\nallreduce late .*\nallreduce early `, readTimeline(t, path).Summary())
		}
		r.want(ctx, t, r.sum(ctx, "late", 1), 3)
	})
	final := readTimeline(t, path)
	require.False(t, final.KeptLast)
	require.Len(t, final.Events, 2)
	files, err := filepath.Glob(filepath.Join(filepath.Dir(path), "*"))
	require.NoError(t, err)
	require.Len(t, files, 2)
}

func TestATimelineHasAFailureBeforeAnyWaitReturnsIt(t *testing.T) {
	path := timelineIn(t)
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		if r.Rank() == 1 {
			time.Sleep(time.Millisecond)
			return
		}
		x := vars.New("x")
		r.fail(ctx, x)
		assert.ErrorIs(t, r.e.Wait(ctx, x), errBoom)
		assert.Regexp(t, `load .*boom`, readTimeline(t, path).Summary())

		// The end of the session is written although a stream of failures has used up the writes.
		for range 10 {
			r.fail(ctx, x)
			assert.ErrorIs(t, r.e.Wait(ctx, x), errBoom)
		}
		assert.ErrorIs(t, r.e.Wait(ctx, r.sum(ctx, "orphan", 1)), collective.ErrRankLost)
		time.Sleep(2 * time.Millisecond)
		assert.Error(t, r.Err())
		assert.Error(t, r.e.Wait(ctx, r.sum(ctx, "again", 1)))
		assert.Regexp(t, `allreduce orphan .*rank 1`, readTimeline(t, path).Summary())
	})
}

func TestARestartKeepsTheTimelineOfTheAttemptThatFailed(t *testing.T) {
	path := timelineIn(t)
	dir := filepath.Dir(path)
	t.Setenv("VARFLOW_RESTARTS", "1")
	for _, name := range []string{"t.json", "t.rank1.json"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("the crash in "+name), 0o666))
	}
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) { r.pushEmpty(ctx, t, "anew") })

	assert.Contains(t, readTimeline(t, path).Summary(), "anew")
	for kept, was := range map[string]string{"t.attempt1.json": "t.json", "t.attempt1.rank1.json": "t.rank1.json"} {
		text, err := os.ReadFile(filepath.Join(dir, kept))
		require.NoError(t, err)
		assert.Equal(t, "the crash in "+was, string(text))
	}
}

func TestATimelineHasAFailureThatFollowsAToleratedOne(t *testing.T) {
	path := timelineIn(t)
	cluster(t, 1, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		for _, name := range []string{"tolerated", "fatal"} {
			r.e.Push(ctx, ops.Op{Name: name, Run: func(context.Context) error { return errBoom }})
			assert.ErrorIs(t, r.e.WaitAll(ctx), errBoom)
		}
		assert.Contains(t, readTimeline(t, path).Summary(), "fatal")
	})
}

func TestWhichOpsAClosedTimelineHas(t *testing.T) {
	for _, c := range []struct {
		keepLast       string
		full, fails    bool
		wantsTheLatest bool
	}{
		{fails: true},
		{full: true},
		{full: true, fails: true, wantsTheLatest: true},
		{keepLast: "1", wantsTheLatest: true},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			path := timelineIn(t)
			t.Setenv("VARFLOW_TIMELINE_KEEP_LAST", c.keepLast)
			cluster(t, 1, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
				r.pushEmpty(ctx, t, "first")
				if c.full {
					r.pushEmpty(ctx, t, strings.Repeat("n", 64<<20))
					// Ops with many variables soon push the long name out of the last ops.
					wide := make([]vars.Access, 700)
					for i := range wide {
						wide[i] = vars.Read(vars.New(""))
					}
					for range 300 {
						r.e.Push(ctx, ops.Op{Run: func(context.Context) error { return nil }}, wide...)
					}
					assert.NoError(t, r.e.WaitAll(ctx))
				}
				if c.fails {
					r.fail(ctx, vars.New("x"))
					assert.ErrorIs(t, r.e.WaitAll(ctx), errBoom)
				}
			})
			final := readTimeline(t, path)
			require.Equal(t, c.wantsTheLatest, final.KeptLast)
			require.Equal(t, c.fails, slices.ContainsFunc(final.Events, func(ev engine.Event) bool { return ev.Err != nil }))
		})
	}
}

func TestATimelineThatIsALinkStaysOne(t *testing.T) {
	path, target := timelineIn(t), filepath.Join(t.TempDir(), "target")
	if err := os.Symlink(target, path); err != nil {
		t.Skipf("this system makes no links: %v", err)
	}
	cluster(t, 1, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) { r.pushEmpty(ctx, t, "op") })
	require.Len(t, readTimeline(t, target).Events, 1)
}

func TestATimelineThatCannotBeWritten(t *testing.T) {
	path := timelineIn(t)
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, collective.RunLocal(t.Context(), 1, func(ctx context.Context, g *collective.Group) error {
			core, logs := observer.New(zap.WarnLevel)
			e, err := engine.New(engine.Config{Logger: zap.New(core)})
			if err != nil {
				return err
			}
			defer e.Close(ctx)
			s, err := horovod.New(ctx, e, g, horovod.Config{})
			if err != nil {
				return err
			}
			assert.NoError(t, os.RemoveAll(filepath.Dir(path)))
			rank{e: e}.pushEmpty(ctx, t, "op")
			time.Sleep(5 * time.Second)
			assert.Equal(t, 1, logs.FilterMessageSnippet("HOROVOD_TIMELINE").Len())
			assert.ErrorIs(t, s.Close(ctx), os.ErrNotExist)

			_, err = horovod.New(ctx, e, g, horovod.Config{})
			assert.ErrorContains(t, err, "HOROVOD_TIMELINE: open")
			t.Setenv("VARFLOW_TIMELINE_KEEP_LAST", "maybe")
			_, err = horovod.New(ctx, e, g, horovod.Config{})
			assert.ErrorContains(t, err, `VARFLOW_TIMELINE_KEEP_LAST is "maybe"`)
			return nil
		}))
	})
}
