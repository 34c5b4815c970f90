package liveness

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestCounterLosesNothingAndDoesNotAllocate(t *testing.T) {
	var c Counter
	var all sync.WaitGroup
	for range 1000 {
		all.Go(func() {
			for range 100 {
				c.Increment()
			}
		})
	}
	all.Wait()
	require.EqualValues(t, 100_000, c.Load())
	require.Zero(t, testing.AllocsPerRun(10, c.Increment))
}

func TestOnlyWhatIsOverdueAndStandsStillIsAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stallsInAMinute := func(look func() (int64, bool)) bool {
			stop := make(chan struct{})
			defer time.AfterFunc(time.Minute, func() { close(stop) }).Stop()
			return Stalls(stop, time.Second, look)
		}
		require.True(t, stallsInAMinute(func() (int64, bool) { return 7, true }))
		require.False(t, stallsInAMinute(func() (int64, bool) { return 7, false }))
		require.False(t, stallsInAMinute(func() (int64, bool) { return time.Now().Unix(), true }))
	})
}
