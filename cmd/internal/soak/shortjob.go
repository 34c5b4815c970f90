package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// runShortJob takes one rank away. The others must hear of the loss, and what was reported saved must open whole.
func runShortJob(ctx context.Context, j *job, f fault) {
	saving := false
	saved := map[string]int{} // by folder, the latest iteration that any rank has reported
	j.observe = func(_ *process, e event) {
		saving = saving || e.Saving
		if e.Saved != nil {
			saved[e.Saved.Dir] = max(saved[e.Saved.Dir], e.Saved.Iteration)
		}
	}
	if f == longStop {
		j.env = append(j.env, fmt.Sprint("VARFLOW_PEER_TIMEOUT=", shortPeerTimeout))
	}
	if f == stopAndKill {
		j.turnOnDiagnostics()
		j.env = append(j.env, fmt.Sprint("VARFLOW_PEER_TIMEOUT=", 2*j.patience))
	}
	j.startRanks(ctx, 2+j.random.IntN(3), f == longStop)
	if f == killInSave {
		// An earlier checkpoint is what a save that is cut short could damage.
		j.await(ctx, "a save to end", func() bool { return len(saved) > 0 })
	}
	j.pause(ctx, 500*time.Millisecond)
	if f == killInSave {
		saving = false
		j.await(ctx, "a save to begin", func() bool { return saving })
		j.pause(ctx, pick(j.random, time.Millisecond, 10*time.Millisecond))
	}
	if j.err != nil {
		return
	}

	victim := pick(j.random, j.processes...)
	others := slices.DeleteFunc(slices.Clone(j.processes), func(p *process) bool { return p == victim })
	for _, p := range j.processes {
		p.mayExit = true
	}
	victimRank := slices.Index(j.processes, victim)
	switch f {
	case longStop:
		j.signal(victim, stopSignal)
		j.askStatus(ctx, others) // The job is hung until they have lost the victim.
		j.awaitExit(ctx, "the ranks that were not stopped", others...)
		// It wakes up alone, and must learn that, with no wrong value and no harm to the checkpoints.
		j.signal(victim, continueSignal)
	case stopAndKill:
		j.signal(victim, stopSignal)
		j.awaitBlameByStatus(ctx, victimRank)
		j.kill(victim)
	default:
		j.kill(victim)
	}
	j.awaitExit(ctx, "all ranks after "+string(f), j.processes...)
	j.count(f)

	stack := stackConfig{dir: j.dir}
	for _, dir := range []string{stack.folderDir(), stack.storeDir()} {
		j.fail(checkSaved(dir, saved[dir]))
		if saved[dir] > 0 {
			j.countInspection(openedAfterLoss)
		}
	}
	if !j.hasDiagnostics || !victim.started { // Until the ranks have met, they have no recorder.
		return
	}
	if f != longStop { // With its short time-out, a busy machine may lose any rank first.
		j.checkBlameByFlightReport(victimRank)
	}
	if j.takeFlightRecords(time.Now()) == 0 {
		j.fail(errors.New("a rank was lost, and none has written a flight record"))
	}
}
