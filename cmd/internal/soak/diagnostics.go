package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/comm/statuspost"
)

func (j *job) statusDir() string { return filepath.Join(j.dir, "status") }

func (j *job) flightDir() string { return filepath.Join(j.dir, "flight") }

// turnOnDiagnostics has the job's processes serve their status, and write flight records. Other jobs run as most users' do, without.
func (j *job) turnOnDiagnostics() {
	j.hasDiagnostics = true
	j.env = append(j.env, statuspost.Variable+"="+j.statusDir(), flight.Variable+"="+j.flightDir())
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
			j.countInspection(statusAnswers)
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

// takeFlightRecords removes the records that were written before some time, each of which must be whole, and counts them.
func (j *job) takeFlightRecords(before time.Time) (taken int) {
	paths, err := filepath.Glob(filepath.Join(j.flightDir(), "flight-*.json"))
	j.fail(err)
	for _, path := range paths {
		if info, err := os.Stat(path); j.err != nil || err == nil && info.ModTime().After(before) {
			continue
		}
		switch err := takeFlightRecord(path); {
		case err == nil:
			taken++
			j.countInspection(flightRecords)
		case !errors.Is(err, fs.ErrNotExist): // A rank that still runs removes some of its own.
			j.fail(fmt.Errorf("%s: %w", path, err))
		}
	}
	return taken
}

func takeFlightRecord(path string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if _, err := flight.Read(bytes.NewReader(content)); err != nil {
		return err
	}
	return os.Remove(path)
}
