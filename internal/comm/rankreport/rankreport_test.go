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

// useSlotOne returns a new file of two slots, of which this process has the second.
func useSlotOne(t *testing.T) *File {
	file, err := Create(2)
	require.NoError(t, err)
	t.Setenv(variable, strings.TrimPrefix(file.Variable(1), variable+"="))
	ownSlot = sync.OnceValue(openSlot)
	t.Cleanup(func() {
		require.NoError(t, ownSlot().file.Close())
		require.NoError(t, file.Remove())
	})
	return file
}

func TestAReportStandsUntilTheRankCarriesOn(t *testing.T) {
	file := useSlotOne(t)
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

func TestAStandingLastsUntilItsSlotIsReset(t *testing.T) {
	file, job := useSlotOne(t), rankOne("shm")
	expect := func(slot int, want Standing, wantTookPart bool) {
		t.Helper()
		standing, tookPart := file.Standing(slot)
		require.Equal(t, want, standing)
		require.Equal(t, wantTookPart, tookPart)
	}
	TellStanding(TooFew)
	Tell(job, Left)
	Withdraw(job)
	expect(1, TooFew, false)

	Tell(job, Failed)
	TellStanding(Working)
	TellStanding(TooLate)
	expect(1, TooLate, true)
	expect(0, Working, false)
	require.Equal(t, Failed, file.Read(1).Event)

	require.NoError(t, file.Reset(1))
	expect(1, Working, false)
	require.Zero(t, file.Read(1))
	require.NoError(t, file.Reset(5))
	expect(5, Working, false)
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
		standing, _ := decodeStanding(slot)
		require.LessOrEqual(t, standing, Hopeless)

		if rank, path, err := parseVariable(text); err == nil {
			require.GreaterOrEqual(t, int64(rank)*slotBytes, int64(0))
			require.True(t, strings.HasSuffix(text, path))
		}
	})
}
