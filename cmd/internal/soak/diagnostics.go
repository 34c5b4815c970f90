package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/varflow/varflow/internal/comm/statuspost"
)

func (j *job) statusDir() string { return filepath.Join(j.dir, "status") }

// turnOnDiagnostics has the job's processes serve their status. Other jobs run as most users' do, without.
func (j *job) turnOnDiagnostics() {
	j.hasDiagnostics = true
	j.env = append(j.env, statuspost.Variable+"="+j.statusDir())
}

// askStatus demands an answer of each of these processes, in the middle of its work. None may be stopped.
func (j *job) askStatus(ctx context.Context, processes []*process) {
	if !j.hasDiagnostics || j.err != nil {
		return
	}
	posts, unreadable, err := statuspost.ReadPosts(j.statusDir())
	for _, err := range append(unreadable, err) {
		j.fail(err)
	}
	for _, p := range processes {
		// A process that has gone, or is on its way out, owes no answer.
		if err := j.ask(ctx, p, posts); err == nil {
			j.count(statusAnswers)
		} else if j.takeUntil(ctx, j.patience, func() bool { return p.exited }) {
			j.fail(fmt.Errorf("process %d gives no status: %w", slices.Index(j.processes, p), err))
		}
	}
}

func (j *job) ask(ctx context.Context, p *process, posts []statuspost.Post) error {
	i := slices.IndexFunc(posts, func(post statuspost.Post) bool { return post.PID == p.cmd.Process.Pid })
	if i < 0 || p.exited {
		return fmt.Errorf("%s has no post of it", j.statusDir())
	}
	ctx, cancel := context.WithTimeout(ctx, j.patience)
	defer cancel()
	_, err := statuspost.Ask(ctx, &posts[i], statuspost.Secrets(j.statusDir()))
	return err
}
