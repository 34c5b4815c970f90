package tcp

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

func TestRanksMeetAgainAtOneAddressWhileProgramsAreBeingStarted(t *testing.T) {
	ranktest.KeepForking(t)
	address := ranktest.FreeAddress(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for range 50 {
		meetings := make([]*Meeting, 3)
		require.NoError(t, onEachRank(len(meetings), func(rank int) (err error) {
			if meetings[rank], err = Meet(ctx, address, job(rank)); err != nil {
				cancel() // The others would wait for this rank.
			}
			return err
		}))
		for _, m := range meetings {
			m.Close(nil)
		}
	}
}
