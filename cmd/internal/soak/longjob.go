package main

import (
	"context"
	"fmt"
	"io"
	"time"
)

// runLongJob stops a rank for a moment every second or so. Nothing may fail of that. The ranks watch for hangs themselves,
// since they know what they were doing.
func runLongJob(ctx context.Context, j *job, out io.Writer) {
	j.observe = func(_ *process, e event) { fmt.Fprint(out, e.Text) }
	end := time.Now().Add(j.length)
	j.startRanks(ctx, j.ranks, true)
	for j.err == nil && time.Now().Before(end) {
		j.stopBriefly(ctx, pick(j.random, j.processes...))
		j.count(shortStop)
		j.askStatus(ctx, j.running())
		// The episodes' records would fill the disk. The newer ones stay, as the evidence of a hang.
		j.takeFlightRecords(time.Now().Add(-j.patience))
		j.pause(ctx, 3*time.Second)
	}
	j.patience *= 3 // The last round has several stages.
	j.awaitExit(ctx, "the ranks", j.processes...)
	j.takeFlightRecords(time.Now())
}
