package jobstatus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/sourcegraph/conc/iter"

	"github.com/varflow/varflow/internal/comm/statuspost"
	"github.com/varflow/varflow/status/live"
)

// version is that of the JSON of a Job.
const version = 1

// Job is what its processes have answered, and what follows from that. It marshals to the JSON that docs/status.md describes.
type Job struct {
	Version int `json:"version"`
	Size    int `json:"size"`
	View    int `json:"view,omitempty"`

	// Hung says that some rank has waited for others for a while. Awaited are those that they wait for in the end, and is empty
	// if they wait for each other, or nobody knows.
	Hung    bool  `json:"hung"`
	Awaited []int `json:"awaited,omitempty"`
	// Cycle are the ranks that wait for each other, if Awaited is empty.
	Cycle []int `json:"cycle,omitempty"`
	// Absent are the ranks that no process has.
	Absent []int `json:"absent,omitempty"`
	// Stragglers are those of one session or store, which has had Uses that have not failed.
	Stragglers []live.Straggler `json:"stragglers,omitempty"`
	Uses       uint64           `json:"uses,omitempty"`

	Processes []Process `json:"processes"`
	// Unreadable has an error for each post that is.
	Unreadable []string `json:"unreadable,omitempty"`
}

// Process is the answer of one process, or why there is none.
type Process struct {
	Host string `json:"host"`
	PID  int    `json:"pid"`
	statuspost.Membership

	Status *live.Process `json:"status,omitempty"`
	Err    string        `json:"error,omitempty"`
	// Former says that it does not answer, and that the job has gone on without it.
	Former bool `json:"former,omitempty"`

	started     time.Time
	notAdmitted bool // nothing is known of it, so it is not to blame
}

// maxAsked bounds the connections that are open at once. Up to that many processes, a survey takes one time-out at most.
const maxAsked = 2048

// Survey asks all processes that have a post in dir, each for at most timeout.
func Survey(ctx context.Context, dir string, timeout time.Duration) (*Job, error) {
	posts, unreadable, err := statuspost.ReadPosts(dir)
	if err != nil {
		return nil, fmt.Errorf("%w: want the folder that the job has in %s", err, statuspost.Variable)
	}
	if len(posts) == 0 {
		err := fmt.Errorf("%q has no process: the job has finished, has yet to start, or lacks %s", dir, statuspost.Variable)
		return nil, errors.Join(append(unreadable, err)...)
	}
	secrets := statuspost.Secrets(dir)
	processes := iter.Mapper[statuspost.Post, Process]{MaxGoroutines: maxAsked}.Map(posts, func(post *statuspost.Post) Process {
		return ask(ctx, post, secrets, timeout)
	})
	if !slices.ContainsFunc(processes, func(p Process) bool { return !p.notAdmitted }) {
		return nil, fmt.Errorf("cannot ask %s: %s", processes[0].where(), processes[0].Err)
	}
	job := newJob(processes)
	for _, err := range unreadable {
		job.Unreadable = append(job.Unreadable, err.Error())
	}
	return job, nil
}

// HasAnswers tells whether any process has answered.
func (j *Job) HasAnswers() bool {
	return slices.ContainsFunc(j.Processes, func(p Process) bool { return p.Status != nil })
}

func ask(ctx context.Context, post *statuspost.Post, secrets []string, timeout time.Duration) Process {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer in %v: it is stopped, or cut off", timeout))
	defer cancel()
	p := Process{Host: post.Host, PID: post.PID, Membership: post.Membership, started: post.Started}
	status, err := statuspost.Ask(ctx, post, secrets)
	switch {
	case err == nil:
		p.Status, p.Membership = &status, statuspost.MembershipOf(status.Statuses)
	case errors.Is(err, syscall.ECONNREFUSED):
		p.Err = "its port is closed: it has died, or has exited without Close"
	default:
		p.Err = err.Error()
		_, p.notAdmitted = errors.AsType[*statuspost.NotAdmittedError](err)
	}
	return p
}

func newJob(processes []Process) *Job {
	// A process with no rank comes last.
	slices.SortFunc(processes, func(a, b Process) int {
		return cmp.Or(cmp.Compare(min(len(b.Ranks), 1), min(len(a.Ranks), 1)), slices.Compare(a.Ranks, b.Ranks), a.started.Compare(b.started))
	})
	j := &Job{Version: version, Processes: processes}
	j.findSizeAndView()
	j.markFormer()
	ranks := j.ranks()
	j.findAbsent(ranks)
	j.findAwaited(ranks)
	j.findCycle(ranks)
	j.findStragglers(ranks)
	return j
}

// findSizeAndView takes the job's size and view from the process that is likeliest to be up to date.
func (j *Job) findSizeAndView() {
	freshness := func(p *Process) int {
		switch {
		case p.Size == 0:
			return 0
		case p.Status == nil:
			return 1
		}
		return 2
	}
	newest := slices.MaxFunc(j.Processes, func(a, b Process) int {
		return cmp.Or(cmp.Compare(freshness(&a), freshness(&b)), cmp.Compare(a.View, b.View), a.started.Compare(b.started))
	})
	j.Size, j.View = newest.Size, newest.View
}

// markFormer finds the posts of an earlier view, attempt or job. Their processes have died, and so have left them.
func (j *Job) markFormer() {
	holders := map[int]*Process{} // of each rank: one that answers, or else the latest
	var firstStart time.Time      // of those that answer
	for i := range j.Processes {
		p := &j.Processes[i]
		if p.Status != nil && (firstStart.IsZero() || p.started.Before(firstStart)) {
			firstStart = p.started
		}
		if !j.fits(p) {
			continue
		}
		for _, rank := range p.Ranks {
			if other := holders[rank]; other == nil || p.Status != nil || (other.Status == nil && p.started.After(other.started)) {
				holders[rank] = p
			}
		}
	}
	for i := range j.Processes {
		switch p := &j.Processes[i]; {
		case p.Status != nil:
		case len(p.Ranks) == 0:
			p.Former = p.started.Before(firstStart)
		default:
			p.Former = holders[p.Ranks[0]] != p
		}
	}
}

// fits tells whether a process's ranks are those of the job as it is now.
func (j *Job) fits(p *Process) bool { return p.Size == j.Size && p.View == j.View }
