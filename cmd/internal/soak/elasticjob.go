package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	minMembers = 2
	// usualMembers is what the job has before each fault, so that it can go on when one is gone.
	usualMembers = minMembers + 1
)

// elasticJob puts an elastic job through its faults, and lets it settle after each.
type elasticJob struct {
	*job
	oracle  *training
	history history
	latest  map[*process]view // has the view of each process's latest step since the job last began to settle
}

// runElasticJob has every fault once, in a random order, unless the time is up first. Then it lets the job finish.
func runElasticJob(ctx context.Context, base *job, end time.Time) {
	j := &elasticJob{job: base, latest: map[*process]view{}}
	var err error
	j.oracle, err = newTraining(j.seed)
	j.fail(err)
	j.steps = math.MaxInt
	j.observe = func(p *process, e event) {
		if e.Ended != nil {
			j.latest[p] = e.Ended.View
			j.fail(j.history.add(*e.Ended))
		}
	}
	for _, i := range j.random.Perm(len(elasticFaults)) {
		j.growTo(usualMembers)
		j.settle(ctx, j.running())
		j.askStatus(ctx, j.running())
		j.pause(ctx, 100*time.Millisecond)
		if j.err != nil || time.Now().After(end) {
			break
		}
		j.inflict(ctx, elasticFaults[i])
		if j.err != nil {
			j.err = fmt.Errorf("%s: %w", elasticFaults[i], j.err)
		}
	}
	j.finish(ctx)
	j.takeFlightRecords(time.Now())
}

func (j *elasticJob) growTo(size int) {
	for range size - len(j.running()) {
		j.start()
	}
}

// settle waits until these processes, and no others, have ended a step together. It returns their view.
func (j *elasticJob) settle(ctx context.Context, members []*process) (v view) {
	clear(j.latest)
	j.await(ctx, fmt.Sprint("a step by ", len(members), " processes"), func() bool {
		v = j.latest[members[0]]
		return v.Size == len(members) && !slices.ContainsFunc(members, func(p *process) bool { return j.latest[p] != v })
	})
	return v
}

func (j *elasticJob) inflict(ctx context.Context, f fault) {
	members := j.running()
	j.random.Shuffle(len(members), func(a, b int) { members[a], members[b] = members[b], members[a] })
	victim, others := members[0], members[1:]
	switch f {
	case memberJoins:
		j.start()
	case memberLeaves, memberLosesDevice:
		o := orderToLeave
		if f == memberLosesDevice {
			o = orderToLoseDevice
		}
		j.order(victim, o)
		j.awaitExit(ctx, "the victim", victim)
	case memberKilled:
		if j.random.IntN(2) == 0 { // The kill then meets the regroup for a newcomer.
			j.start()
			j.pause(ctx, 100*time.Millisecond)
		}
		j.kill(victim)
	case twoMembersKilled: // The second dies during the regroup after the first.
		j.growTo(usualMembers + 1)
		j.settle(ctx, j.running())
		j.kill(victim)
		j.pause(ctx, 30*time.Millisecond)
		j.kill(others[0])
	case allMembersKilled:
		j.killAll(ctx)
	case allMembersLeave:
		j.dismissAll(ctx)
		j.growTo(usualMembers)
	case memberPauses:
		j.pauseOne(ctx, victim)
	case memberStops:
		j.signal(victim, stopSignal)
		j.askStatus(ctx, others)
		j.settle(ctx, others)
		j.signal(victim, continueSignal)
	}
	j.settle(ctx, j.running())
	if f != memberLosesDevice { // The victim counts that, since only it knows whether it uses its device.
		j.count(f)
	}
}

// killAll takes the job back to its latest checkpoint.
func (j *elasticJob) killAll(ctx context.Context) {
	for _, p := range j.running() {
		j.kill(p)
	}
	j.awaitExit(ctx, "the killed", j.processes...)
	j.history.rewind(j.checkCheckpoints())
	j.growTo(usualMembers)
}

// dismissAll has all processes leave, which must lose no step.
func (j *elasticJob) dismissAll(ctx context.Context) {
	for _, p := range j.running() {
		j.order(p, orderToLeave)
		j.pause(ctx, 5*time.Millisecond)
	}
	j.awaitExit(ctx, "those that leave", j.processes...)
	if saved := j.checkCheckpoints(); saved < j.history.next {
		j.fail(fmt.Errorf("all have left after %d steps, and the latest checkpoint has %d", j.history.next, saved))
	}
}

// pauseOne stops a process too briefly to break its view, unless the machine has kept it or the others waiting for longer.
func (j *elasticJob) pauseOne(ctx context.Context, victim *process) {
	start := time.Now()
	before := j.settle(ctx, j.running())
	j.stopBriefly(ctx, victim)
	// The first step to be reported may have ended before the stop.
	j.settle(ctx, j.running())
	after := j.settle(ctx, j.running())
	if took := time.Since(start); after != before && took < shortPeerTimeout/2 {
		j.fail(fmt.Errorf("a stop of less than %v has ended the view %+v", took, before))
	}
}

// finish has new processes take the job from its checkpoint to an end, since the present ones train for ever.
func (j *elasticJob) finish(ctx context.Context) {
	j.dismissAll(ctx)
	j.steps = j.checkCheckpoints() + 10
	j.growTo(usualMembers)
	for _, p := range j.running() {
		p.mayExit = true
	}
	j.awaitExit(ctx, "those that finish", j.processes...)
	if saved := j.checkCheckpoints(); saved != j.steps || j.history.next != j.steps {
		j.fail(fmt.Errorf("a job of %d steps has finished after %d, with a checkpoint of %d", j.steps, j.history.next, saved))
	}
}

// checkCheckpoints returns the steps of the latest. No process may be running.
func (j *elasticJob) checkCheckpoints() int {
	if j.err != nil {
		return 0
	}
	latest, err := checkFolder(j.checkpointDir(), j.oracle.contentsOf)
	j.fail(err)
	return latest
}
