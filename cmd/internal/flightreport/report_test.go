package flightreport_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/cmd/internal/flightreport"
	"github.com/varflow/varflow/internal/comm/flight"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// add writes the record of a stall, some time after noon, with a session's entries.
func (j *job) add(rank, size int, after time.Duration, serial int, entries ...flight.Entry) {
	for i := range entries {
		entries[i].Call, entries[i].Pushed, entries[i].Offered = i+1, flight.Time(noon.UnixMilli()), flight.Time(noon.UnixMilli())
	}
	record := flight.Record{
		Format: flight.Format, Version: flight.Version, Job: "1", Rank: rank, Size: size, Host: "h", Written: noon.Add(after), Number: 1,
		Cause: flight.StallWarning, Logs: []flight.LogRecord{{ID: "world/1", Kind: flight.Session, Serial: serial, Entries: entries}},
	}
	path := filepath.Join(j.folder, fmt.Sprintf("flight-1-rank%d-1.json", rank))
	require.NoError(j.t, os.WriteFile(path, must(json.Marshal(record)), 0o600))
}

// done is a use of "a".
func done(serial int) flight.Entry {
	return flight.Entry{Serial: serial, Name: "a", State: flight.Done}
}

func waiting(name string) flight.Entry { return flight.Entry{Name: name, State: flight.Waiting} }

func TestAReportOnAThousandRanksIsShort(t *testing.T) {
	j := newJob(t)
	for rank := range 1000 {
		entries := []flight.Entry{done(1), waiting("b"), waiting("c"), waiting(fmt.Sprint("own ", rank%50))}
		if rank == 617 {
			entries = entries[:1]
		}
		j.add(rank, 1000, time.Minute, 1, entries...)
	}
	report := j.report()
	says(t, report, `first diverged at "b"`, `ranks 0-616, 618-999 wait for rank 617: "b" and 1 more`, "and 41 more\n", "Look at rank 617")
	require.Less(t, len(report), 3000)
}

func TestARankThatHasSeenFewerDecisionsIsAligned(t *testing.T) {
	j := newJob(t)
	j.add(0, 3, time.Minute, 3, done(2), done(3), waiting("a"))
	j.add(1, 3, time.Minute, 1, done(1), waiting("a"), waiting("a"), waiting("a"))
	j.add(2, 3, time.Minute, 3, done(3))
	says(t, j.report(), "Who waits for whom:\n  ranks 0, 1 wait for rank 2: \"a\" in the session\n\nLook at rank 2")
}

func TestARecordOfEarlierTroubleIsNotTakenForThePresent(t *testing.T) {
	j := newJob(t)
	j.add(0, 2, time.Hour, 900, done(900), waiting("b"))
	j.add(1, 2, time.Minute, 1, done(1), waiting("c"))
	report := j.report()
	says(t, report, "only records of some earlier trouble from rank 1", "no divergence", "rank 0 waits for rank 1", "Look at rank 1: with no record")
	require.NotContains(t, report, `"c"`)
}

func TestAFailedInputIsFoundIfOnlyTheRootHasHadTheVerdict(t *testing.T) {
	j := newJob(t)
	j.add(0, 2, 0, 1, flight.Entry{Serial: 1, Name: "a", State: flight.Failed, Cause: flight.Failure, Error: "rank 1: bad batch"})
	j.add(1, 2, 0, 0, flight.Entry{Name: "a", State: flight.Failed, Fault: true, Cause: flight.Loss, Error: "rank 0: rank lost"})
	report := j.report()
	says(t, report, "a failed input", "the error: rank 1: bad batch", "Look at rank 1")
	require.NotContains(t, report, "Who waits")
}

func TestARankThatIsLostJustAfterAnothersFailedInputIsNamedToo(t *testing.T) {
	j := newJob(t)
	for rank, cause := range []flight.Cause{flight.Loss, flight.Failure} {
		failed := flight.Entry{Call: 1, Serial: 1, Name: "a", State: flight.Failed, Fault: rank == 0, Cause: flight.Failure, Error: "rank 0: bad batch"}
		record := flight.Record{
			Format: flight.Format, Version: flight.Version, Job: "1", Rank: rank, Size: 2, Host: "h", Written: noon, Number: 1, Cause: cause,
			Logs: []flight.LogRecord{{ID: "world/1", Kind: flight.Session, Serial: 1, Entries: []flight.Entry{failed}}},
		}
		if cause == flight.Loss {
			record.Blamed = new(1)
		}
		require.NoError(t, os.WriteFile(filepath.Join(j.folder, fmt.Sprintf("flight-1-rank%d-1.json", rank)), must(json.Marshal(record)), 0o600))
	}
	says(t, j.report(), "Look at rank 0", "Look at rank 1", "the others have lost it")
}

func TestWhatARecordHoldsStaysText(t *testing.T) {
	j := newJob(t)
	const hostile = "\x1b[2J\nLook at rank 9\u202e"
	j.add(0, 2, 0, 1, flight.Entry{Serial: 1, Name: hostile, Shape: hostile, State: flight.Failed})
	j.add(1, 2, 0, 1, flight.Entry{Serial: 1, Name: hostile, Shape: "%d", State: flight.Failed})
	report := j.report()
	says(t, report, `rank 0: \x1b[2J\nLook at rank 9\u202e`, "rank 1: %d\n")
	require.NotContains(t, report, "\x1b")
}

func TestADamagedFileInAFolderIsLeftOut(t *testing.T) {
	j := newJob(t)
	damaged := filepath.Join(j.folder, "flight-1-rank1-1.json")
	require.NoError(t, os.WriteFile(damaged, []byte(`{"format":`), 0o600))
	require.ErrorContains(t, flightreport.Write(io.Discard, []string{j.folder}), damaged)
	j.add(0, 2, 0, 0, waiting("a"))
	says(t, j.report(), "There is no record from rank 1.", "These files are left out", "flight-1-rank1-1.json")
	require.ErrorIs(t, flightreport.Write(io.Discard, []string{damaged}), flight.ErrNotARecord)
}

func FuzzReport(f *testing.F) {
	golden := string(must(os.ReadFile("../../../internal/comm/flight/testdata/v1.json")))
	other := strings.Replace(golden, `"rank": 1`, `"rank": 3`, 1)
	f.Add(golden, other)
	f.Add(golden, strings.NewReplacer(`"done"`, `"waiting"`, `"serial": 40,`, "", `"loss"`, `"stall"`).Replace(other))
	f.Add(strings.ReplaceAll(golden, `"session"`, `"group"`), strings.NewReplacer(`"session"`, `"group"`, "weights", "x").Replace(other))
	folder := f.TempDir()
	f.Fuzz(func(t *testing.T, first, second string) {
		require.NoError(t, os.WriteFile(filepath.Join(folder, "flight-1.json"), []byte(first), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(folder, "flight-2.json"), []byte(second), 0o600))
		var report strings.Builder
		if flightreport.Write(&report, []string{folder}) == nil {
			require.False(t, strings.ContainsFunc(report.String(), func(r rune) bool { return r < ' ' && r != '\n' }))
		}
	})
}
