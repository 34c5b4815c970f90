package grain

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/base/cpu"
)

func TestStreamGoesRoundTheMemory(t *testing.T) {
	m := NewMemory(3*cpu.LineSize + 1)
	require.Len(t, m, 4)
	require.EqualValues(t, 1+2, m.Stream(1, 2))
	require.EqualValues(t, 3+0+1+2+3+0+1, m.Stream(7, 7))
	require.Zero(t, m.Stream(3, 0))
}

func TestAfterKeepsItsTimeOnAClockThatStandsStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, d := range []time.Duration{0, time.Microsecond, time.Second} {
			start, called := time.Now(), make(chan struct{})
			After(d, func() { close(called) })
			<-called
			require.Equal(t, d, time.Since(start))
		}
	})
}
