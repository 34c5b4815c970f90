package supervise

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/comm/rankreport"
)

// ending is what a rank has reported and when, and how and when it has exited. A status of stopped is the launcher's doing.
type ending struct {
	event                      rankreport.Event
	reported, status, exitedAt int
}

const stopped = -1

// In each case rank 1 is to blame.
func TestWhoHasFailedFirst(t *testing.T) {
	const nothing, left, failed = rankreport.Nothing, rankreport.Left, rankreport.Failed
	const heard, erred, failedLater = rankreport.Heard, rankreport.Erred, rankreport.FailedAfterHearing
	for name, c := range map[string]struct {
		ranks  [2]ending
		status int
	}{
		"the first exit":                   {[2]ending{{nothing, 0, 1, 2}, {nothing, 0, 7, 1}}, 7},
		"an early success":                 {[2]ending{{left, 1, 0, 1}, {heard, 2, 7, 3}}, 7},
		"a silent death that is seen last": {[2]ending{{heard, 1, 1, 2}, {nothing, 0, 2, 3}}, 2},
		"the first report":                 {[2]ending{{nothing, 0, 1, 2}, {failed, 1, 7, 3}}, 7},
		"a leaving long before":            {[2]ending{{left, 1, 1, 3}, {nothing, 0, 7, 2}}, 7},
		"an error, and a late exit":        {[2]ending{{left, 2, 1, 3}, {erred, 1, 7, 4}}, 7},
		"an error, and then a hang":        {[2]ending{{heard, 2, 1, 3}, {erred, 1, stopped, 4}}, 1},
		"a tolerated error, and a crash":   {[2]ending{{erred, 1, stopped, 4}, {nothing, 0, 2, 3}}, 2},
		"a tolerated error, and a kill":    {[2]ending{{erred, 1, 1, 3}, {heard, 1, 137, 4}}, 137},
		"a failure before a kill":          {[2]ending{{heard, 2, 137, 3}, {failed, 1, 7, 4}}, 7},
		"an error in other words":          {[2]ending{{failedLater, 1, 1, 2}, {nothing, 0, 2, 3}}, 2},
		"a failure after harmless news":    {[2]ending{{heard, 1, 1, 3}, {failedLater, 2, 7, 4}}, 7},
	} {
		var ranks []*process
		for rank, e := range c.ranks {
			ranks = append(ranks, &process{
				rank: rank, exit: &exit{status: e.status, asked: e.status == stopped}, exitedAt: time.Unix(int64(e.exitedAt), 0),
				report: rankreport.Report{Event: e.event, Since: time.Unix(int64(e.reported), 0)},
			})
		}
		failure := firstFailure(ranks)
		require.Regexp(t, "^rank 1 failed first", failure.text, name)
		require.Equal(t, c.status, failure.Status, name)
	}
}
