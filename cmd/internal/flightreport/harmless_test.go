package flightreport_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/comm/flight"
)

// at has a call made some seconds after noon. One that is done has ended then too.
func at(seconds float64, e flight.Entry) flight.Entry {
	e.Pushed = flight.Time(noon.UnixMilli() + int64(seconds*1000))
	e.Call, e.Offered = int(seconds*1000)+1, e.Pushed
	if e.State == flight.Done {
		e.Ended = e.Pushed
	}
	return e
}

func sessionLog(serial int, entries ...flight.Entry) flight.LogRecord {
	return flight.LogRecord{ID: "world/1", Kind: flight.Session, Serial: serial, Entries: entries}
}

func pairLog(entries ...flight.Entry) flight.LogRecord {
	return flight.LogRecord{ID: "world/1", Kind: flight.Pair, Entries: entries}
}

// write writes a record of one of two ranks, a minute after noon. A loss is that of the other rank.
func (j *job) write(rank int, cause flight.Cause, logs ...flight.LogRecord) {
	record := flight.Record{
		Format: flight.Format, Version: flight.Version, Job: "1", Rank: rank, Size: 2, Host: "h", Written: noon.Add(time.Minute), Number: 1,
		Cause: cause, Reason: string(cause), Logs: logs,
	}
	if cause == flight.Loss {
		record.Blamed = new(1 - rank)
	}
	require.NoError(j.t, os.WriteFile(filepath.Join(j.folder, fmt.Sprintf("flight-1-rank%d-1.json", rank)), must(json.Marshal(record)), 0o600))
}

func TestAReceiveThatIsPushedAheadInASoundJobBlamesNobody(t *testing.T) {
	j := newJob(t)
	j.write(0, flight.StallWarning, sessionLog(9, at(58, done(9))), pairLog())
	j.write(1, flight.StallWarning, sessionLog(9, at(58, done(9)), at(59, waiting("a"))), pairLog(at(0, waiting("result"))))
	report := j.report()
	says(t, report, "no divergence", `"result" (pushed ahead)`, "No rank is known to be stuck")
	require.NotContains(t, report, "Look at")
}

func TestAReceiveThatIsPushedAheadDoesNotHideAHang(t *testing.T) {
	j := newJob(t)
	j.write(0, flight.StallWarning, sessionLog(9, at(5, done(9)), at(6, waiting("a"))), pairLog())
	j.write(1, flight.StallWarning, sessionLog(9, at(5, done(9))), pairLog(at(0, waiting("result"))))
	says(t, j.report(), "a missing call", "rank 1: did not make it\n", `Look at rank 1: the program has made no call there since "a"`)

	j.write(0, flight.StallWarning, sessionLog(9, at(5, done(9))), pairLog())
	says(t, j.report(), `first diverged at "result"`, "Look at rank 0")
}

func TestAJoinIsTroubleOnlyIfTheOthersHaveStopped(t *testing.T) {
	for lastStep, want := range map[float64]string{59: "No rank is known to be stuck", 5: "Look at rank 1"} {
		j := newJob(t)
		j.write(0, flight.StallWarning, sessionLog(9, at(0, flight.Entry{Name: "join", Shape: flight.JoinShape, State: flight.Waiting})))
		j.write(1, flight.StallWarning, sessionLog(9, at(lastStep, done(9))))
		says(t, j.report(), "no divergence", want)
	}
}

func TestTroubleThatALostRankHadGotOverIsNotItsReason(t *testing.T) {
	for _, cause := range []flight.Cause{flight.StallWarning, flight.Failure} {
		j := newJob(t)
		j.write(0, flight.Loss, sessionLog(9, at(59, done(9)), at(60, waiting("a"))))
		j.write(1, cause, sessionLog(3, at(58, done(3))))
		says(t, j.report(), "no divergence", "Look at rank 1: the others have lost it, and it has left no record of that")
	}
}

func TestAGradientIsNamedBeforeTheOptimizersOwnCall(t *testing.T) {
	own := flight.Entry{Name: agree.OptimizerStep + "w", Shape: "names that hash to 72", State: flight.Waiting}
	j := newJob(t)
	j.write(0, flight.StallWarning, sessionLog(0, at(0, own), at(1, waiting("grad w"))))
	j.write(1, flight.StallWarning, sessionLog(0))
	says(t, j.report(), `first diverged at "grad w"`)

	j.write(0, flight.StallWarning, sessionLog(0, at(0, own)))
	says(t, j.report(), `first diverged at "the optimizer's step of w"`, "rank 0: made the call\n")
}
