package backend_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective/backend"
)

func abortedBy0(cause error) error {
	return &backend.RankError{Rank: 0, Err: fmt.Errorf("%w: %w", backend.ErrAborted, cause)}
}

func travelled(err error) error { return backend.DecodeError(backend.EncodeError(err)) }

func TestBlameGoesByStructureAndSurvivesTravel(t *testing.T) {
	plain := errors.New("plain")
	lost := backend.Lost(3, plain)
	none := backend.Blame{Rank: -1, LostRank: -1}
	lossOf3 := backend.Blame{Lost: true, Rank: 3, LostRank: 3}
	abortOver3 := backend.Blame{Aborted: true, Rank: 0, LostRank: 3}
	for name, c := range map[string]struct {
		err  error
		want backend.Blame
	}{
		"nil":                          {nil, none},
		"any error":                    {plain, none},
		"words alone":                  {errors.New("rank 2: group aborted: rank lost"), none},
		"a rank's fault":               {fmt.Errorf("op: %w", &backend.RankError{Rank: 2, Err: plain}), backend.Blame{Rank: 2, LostRank: -1}},
		"a loss":                       {lost, lossOf3},
		"a loss of nobody":             {backend.ErrRankLost, backend.Blame{Lost: true, Rank: -1, LostRank: -1}},
		"a loss in misleading words":   {fmt.Errorf("group aborted? %w", lost), lossOf3},
		"a loss that another reports":  {&backend.RankError{Rank: 1, Err: lost}, lossOf3},
		"leaving over an abort":        {backend.Lost(3, abortedBy0(plain)), lossOf3},
		"leaving over a remote abort":  {backend.Lost(3, travelled(abortedBy0(plain))), lossOf3},
		"leaving with the sentinel":    {backend.Lost(3, backend.ErrAborted), lossOf3},
		"an abort":                     {abortedBy0(plain), backend.Blame{Aborted: true, Rank: 0, LostRank: -1}},
		"an abort over a loss":         {abortedBy0(lost), abortOver3},
		"an abort over a remote loss":  {abortedBy0(travelled(fmt.Errorf("push: %w", lost))), abortOver3},
		"an abort in misleading words": {fmt.Errorf("rank lost? %w", abortedBy0(lost)), abortOver3},
		"one of several":               {errors.Join(plain, lost), lossOf3},
	} {
		assert.Equal(t, c.want, backend.BlameOf(c.err), name)
		if c.err != nil {
			assert.Equal(t, c.want, backend.BlameOf(travelled(c.err)), "%s, on another rank", name)
			assert.Equal(t, c.want, backend.BlameOf(travelled(travelled(c.err))), "%s, on a third", name)
		}
	}
}
