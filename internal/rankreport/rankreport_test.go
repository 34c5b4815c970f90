package rankreport

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// rankOne is rank 1 of a group on the back end of this name.
type rankOne string

func (rankOne) Rank() int { return 1 }

func (g rankOne) BackendName() string { return string(g) }

func TestAReportStandsUntilTheRankCarriesOn(t *testing.T) {
	file, err := Create(2)
	require.NoError(t, err)
	t.Setenv(variable, strings.TrimPrefix(file.Variable(1), variable+"="))
	ownSlot = sync.OnceValue(openSlot)
	t.Cleanup(func() {
		require.NoError(t, ownSlot().file.Close())
		require.NoError(t, file.Remove())
	})
	job, goroutines := rankOne("shm"), rankOne("local")

	Tell(goroutines, Failed)
	Tell(rankOne(""), Failed)
	require.Zero(t, file.Read(1))

	Tell(job, Left)
	left := file.Read(1)
	require.Equal(t, Left, left.Event)
	Tell(job, EventOf(job, Erred, 1))
	Tell(job, EventOf(job, Erred, 0))
	Withdraw(goroutines)
	require.Equal(t, Report{Erred, left.Since}, file.Read(1))
	require.Zero(t, file.Read(0))

	Withdraw(job)
	require.Zero(t, file.Read(1))
	require.False(t, MayHaveReport())
	Tell(job, EventOf(job, Failed, 0))
	require.Equal(t, Heard, file.Read(1).Event)

	Withdraw(job)
	Tell(job, Erred)
	Tell(job, Failed)
	Withdraw(job)
	require.Equal(t, Failed, file.Read(1).Event)
}

func TestAFailureAfterHearingIsToldApart(t *testing.T) {
	heardAt, failedAt := time.Unix(1, 0), time.Unix(2, 0)
	require.Equal(t, Report{FailedAfterHearing, failedAt}, Report{Heard, heardAt}.after(Failed, failedAt))
}

func FuzzSlotAndVariable(f *testing.F) {
	f.Add("12345678\x02", `3:C:\reports`)
	f.Fuzz(func(t *testing.T, stored, text string) {
		var slot [slotBytes]byte
		copy(slot[:], stored)
		report := decode(slot)
		require.LessOrEqual(t, report.Event, FailedAfterHearing)
		require.Equal(t, report, decode(report.encode()))

		if rank, path, err := parseVariable(text); err == nil {
			require.GreaterOrEqual(t, int64(rank)*slotBytes, int64(0))
			require.True(t, strings.HasSuffix(text, path))
		}
	})
}
