package backend_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective/backend"
)

func TestErrorsCrossRanks(t *testing.T) {
	private := errors.New("private")
	sent := backend.Lost(3, fmt.Errorf("%w and %w", private, context.DeadlineExceeded))
	got := backend.DecodeError(backend.EncodeError(sent))

	require.EqualError(t, got, "rank 3: rank lost: private and context deadline exceeded")
	var rankErr *backend.RankError
	require.ErrorAs(t, got, &rankErr)
	require.Equal(t, 3, rankErr.Rank)
	require.ErrorIs(t, got, backend.ErrRankLost)
	require.ErrorIs(t, got, context.DeadlineExceeded)
	require.NotErrorIs(t, got, private)
	require.NotErrorIs(t, backend.DecodeError(backend.EncodeError(errors.New("rank lost"))), backend.ErrRankLost)
}

func TestALongErrorKeepsItsEnds(t *testing.T) {
	data := backend.EncodeError(errors.New("start" + strings.Repeat("é", 1<<20) + "end"))
	require.LessOrEqual(t, len(data), backend.MaxErrorBytes)
	require.Regexp(t, `^starté+ \[\.\.\.\] é+end$`, backend.DecodeError(data).Error())
}

func FuzzDecodeError(f *testing.F) {
	f.Add(backend.EncodeError(backend.Lost(1, context.Canceled)))
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, data []byte) {
		err := backend.DecodeError(data)
		require.Error(t, err)
		if len(data) < backend.MaxErrorBytes/2 {
			require.EqualError(t, backend.DecodeError(backend.EncodeError(err)), err.Error())
		}
	})
}
