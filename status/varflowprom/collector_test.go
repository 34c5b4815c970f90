package varflowprom

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/status/live"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// expect compares the samples of one metric.
func expect(t *testing.T, c *collector, name, kind string, samples ...string) {
	t.Helper()
	text, err := testutil.CollectAndFormat(c, expfmt.TypeTextPlain, name)
	require.NoError(t, err)
	var got []string
	for line := range strings.Lines(string(text)) {
		if sample, ok := strings.CutPrefix(line, name+`{kind="`+kind+`",`); ok {
			got = append(got, strings.TrimSpace(sample))
		}
	}
	assert.Equal(t, samples, got, name)
}

func TestAHungJobOfTwoRanksInOneProcess(t *testing.T) {
	const badName = "load \xff\n\"batch\""
	synctest.Test(t, func(t *testing.T) {
		c, release := NewCollector().(*collector), make(chan struct{})
		var job sync.WaitGroup
		job.Go(func() {
			assert.NoError(t, collective.RunLocal(t.Context(), 2, func(ctx context.Context, g *collective.Group) error {
				e, err := engine.New(engine.Config{})
				if err != nil {
					return err
				}
				s, err := horovod.New(ctx, e, g, horovod.Config{})
				if err != nil {
					return err
				}
				x := tensor.New[float32](1)
				for step := range 4 {
					e.Push(ctx, ops.Op{Name: badName, Run: func(context.Context) error {
						time.Sleep(time.Duration(g.Rank()) * time.Millisecond)
						if step == 3 && g.Rank() == 1 {
							<-release
						}
						return nil
					}}, vars.Write(x))
					s.AllReduce(horovod.WithStep(ctx, step), badName, x, x, collective.Sum)
				}
				return errors.Join(e.Wait(ctx, x), s.Close(ctx), e.Close(ctx))
			}))
		})
		time.Sleep(time.Second)
		problems, err := testutil.CollectAndLint(c)
		assert.NoError(t, err)
		assert.Empty(t, problems)
		time.Sleep(5 * time.Second)

		expect(t, c, "varflow_state", "engine", `rank="",state="open"} 2`)
		expect(t, c, "varflow_step", "session", `rank="0"} 3`, `rank="1"} 2`)
		expect(t, c, "varflow_ranks", "session", `rank="0"} 2`, `rank="1"} 2`)
		expect(t, c, "varflow_ended_total", "session", `rank="0"} 3`, `rank="1"} 3`)
		expect(t, c, "varflow_came_last_total", "session", `rank="0"} 0`, `rank="1"} 3`)
		expect(t, c, "varflow_longest_wait_seconds", "session", `phase="waiting",rank="0"} 5`)
		expect(t, c, "varflow_longest_wait_seconds", "engine", `phase="async",rank=""} 5`, `phase="running",rank=""} 5`)
		close(release)
		job.Wait()
		assert.Zero(t, testutil.CollectAndCount(c, "varflow_state", "varflow_step", "varflow_longest_wait_seconds"))
	})
}

func TestACounterGoesOnWhenOneOfItsPartsCloses(t *testing.T) {
	var open []live.Status
	c := &collector{read: func() live.Process { return live.Process{Statuses: open} }}
	session := func(id, ended uint64) live.Status { return live.Status{Kind: live.KindSession, ID: id, Ended: ended} }

	open = []live.Status{session(1, 10), session(2, 5)}
	expect(t, c, "varflow_ended_total", "session", `rank="0"} 15`)
	open = []live.Status{session(2, 6)}
	expect(t, c, "varflow_ended_total", "session", `rank="0"} 16`)
	open = []live.Status{session(3, 2)}
	expect(t, c, "varflow_ended_total", "session", `rank="0"} 18`)

	open = []live.Status{{Kind: live.KindElastic, ID: 4, Rank: 1, View: 7, State: live.StateRegrouping}}
	expect(t, c, "varflow_view", "elastic", `rank="1"} 7`)
	assert.Len(t, c.seen, 1, "it forgets what has closed")
	expect(t, c, "varflow_ended_total", "session", `rank="0"} 18`)
	open = []live.Status{session(5, 1)}
	expect(t, c, "varflow_ended_total", "session", `rank="0"} 19`)
}

func TestASpareHasNoWaitToAlertOn(t *testing.T) {
	spare := live.Status{Kind: live.KindElastic, Rank: -1, State: live.StateSpare, Waits: []live.Wait{{Phase: live.PhaseWaiting}}}
	c := &collector{read: func() live.Process { return live.Process{Statuses: []live.Status{spare}} }}
	expect(t, c, "varflow_state", "elastic", `rank="",state="spare"} 1`)
	expect(t, c, "varflow_longest_wait_seconds", "elastic")
}
