package main

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/varflow/varflow/cmd/internal/flightreport"
	"github.com/varflow/varflow/cmd/internal/jobstatus"
)

// awaitBlameByStatus demands that the status names a stopped rank, and no other. That is certain only once the others have run
// out of work and have noticed their waits, so it asks again until the job's patience ends. They must not lose the rank meanwhile.
func (j *job) awaitBlameByStatus(ctx context.Context, stopped int) {
	for end := time.Now().Add(j.patience); j.err == nil; {
		status, err := jobstatus.Survey(ctx, j.statusDir(), time.Second)
		switch {
		case err != nil:
			j.fail(err)
		case slices.Equal(status.Awaited, []int{stopped}):
			j.countInspection(blamedByStatus)
			return
		case time.Now().After(end):
			var text strings.Builder
			j.fail(status.WriteText(&text))
			j.fail(fmt.Errorf("rank %d is stopped, and the status does not blame it alone:\n%s", stopped, &text))
		}
		j.pause(ctx, 100*time.Millisecond) // The ranks' events must be taken, or their output would hold them up.
	}
}

// checkBlameByFlightReport is for a job that has ended only because one rank was killed.
func (j *job) checkBlameByFlightReport(killed int) {
	var report strings.Builder
	j.fail(flightreport.Write(&report, []string{j.flightDir()}))
	j.fail(checkSuspects(report.String(), killed))
	j.countInspection(blamedByReport)
}

var suspectLine = regexp.MustCompile(`(?m)^Look at (ranks? [^(:]*[^(: ]).*`)

// checkSuspects lets another rank be named for a planted failure. If that came just before the kill, no record can tell that the
// killed rank has not exited because of it.
func checkSuspects(report string, killed int) error {
	var isKilledNamed, isOtherNamed bool
	for _, suspect := range suspectLine.FindAllStringSubmatch(report, -1) {
		line, who := suspect[0], suspect[1]
		switch {
		case who == fmt.Sprint("rank ", killed):
			isKilledNamed = true
		case !strings.Contains(line, "a failed input"):
			isOtherNamed = true
		case strings.HasPrefix(who, "ranks"):
			isKilledNamed = true // It may be among them.
		}
	}
	if !isKilledNamed || isOtherNamed {
		return fmt.Errorf("rank %d was killed, and the flight report does not blame it alone:\n%s", killed, report)
	}
	return nil
}
