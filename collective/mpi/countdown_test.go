//go:build linux || darwin

package mpi

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestACountdownWarnsLongBeforeItEndsTheJob(t *testing.T) {
	for stopAfter, want := range map[time.Duration][]string{
		900 * time.Millisecond:  nil,
		5900 * time.Millisecond: {"warned at 1s"},
		time.Hour:               {"warned at 1s", "ended at 6s"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var events []string
			start := time.Now()
			note := func(event string) func() {
				return func() { events = append(events, event+" at "+time.Since(start).String()) }
			}
			c := startCountdown(note("warned"), note("ended"))
			time.Sleep(stopAfter)
			c.stop()
			time.Sleep(time.Hour)
			synctest.Wait()
			require.Equal(t, want, events)
		})
	}
}
