package horovod

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/internal/base/wholefile"
	"github.com/varflow/varflow/internal/sched/oplog"
)

const (
	// recentBytes holds some 15,000 ops. It bounds what each rewriting of the file costs.
	recentBytes = 2 << 20
	// The time between two rewritings is leastRest, or restPerWork times what the last one took if that is longer.
	leastRest   = time.Second
	restPerWork = 30
	// diskPatience is the longest that an error waits for the file, so that a disk that hangs does not hang the job.
	diskPatience = 2 * time.Second
	// failuresPerRest is more than one since the failure that ends a program often follows some that it has tolerated.
	failuresPerRest = 4
)

// timelineFile is the file that HOROVOD_TIMELINE names for one session.
//
// A rank may die at any moment, so until Close the file is replaced again and again with the last ops. That is also done
// when an op fails, before any wait has seen the error, since many programs exit as soon as one does.
type timelineFile struct {
	session *Session
	source  oplog.Source
	path    string
	// inPlace is set if the path cannot be replaced, as that of a pipe cannot. Only Close then writes.
	inPlace *os.File
	// first is nil if Close too is to write the last ops.
	first, last   *trace.Profiler
	stopListening func()

	mu     sync.Mutex // held while the file is written
	timer  *time.Timer
	closed bool
	shown  int // how many ops and spans there had been when the file was written
	warned bool

	failureMu sync.Mutex
	// A stream of failures must not hold the engine up. So only the first few after each rest are written at once, and the
	// first after the session has ended.
	failuresWritten int
	wroteEnd        bool
	latestWrite     <-chan struct{} // closed once the latest of those writes has ended, or has taken too long
}

func openTimelineFile(s *Session, base string, rank int, keepLast bool) (*timelineFile, error) {
	f := &timelineFile{session: s, source: oplog.SourceOf(s.engine)}
	path := reservePath(base, s.negotiator.View(), rank)
	if err := f.create(path, rank); err != nil {
		timelinePaths.Delete(path)
		return nil, fmt.Errorf("HOROVOD_TIMELINE: %w", err)
	}
	f.last = trace.New(s.engine, trace.Config{Rank: rank, KeepLast: true, MaxBytes: recentBytes})
	if !keepLast {
		f.first = trace.New(s.engine, trace.Config{Rank: rank})
	}
	for _, p := range f.profilers() {
		p.Start()
	}
	if f.inPlace == nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.stopListening = f.source.OnFailure(f.opFailed)
		f.timer = time.AfterFunc(leastRest, f.rested)
	}
	return f, nil
}

func (f *timelineFile) profilers() []*trace.Profiler {
	if f.first == nil {
		return []*trace.Profiler{f.last}
	}
	return []*trace.Profiler{f.first, f.last}
}

// create puts a trace with no ops at path, or else opens it to be written in place. A link is not replaced, since it may
// be one such as /dev/stdout.
func (f *timelineFile) create(path string, rank int) (err error) {
	if f.path, err = filepath.Abs(path); err != nil { // The program may change its directory.
		return err
	}
	info, err := os.Lstat(path)
	if (err != nil || info.Mode().IsRegular()) && f.replace(&trace.Trace{Rank: rank}) == nil {
		return nil
	}
	f.inPlace, err = os.Create(path)
	return err
}

// replace leaves the file whole at every moment, and keeps its permissions.
func (f *timelineFile) replace(t *trace.Trace) error {
	permissions := os.FileMode(0o666)
	if info, err := os.Stat(f.path); err == nil {
		permissions = info.Mode().Perm()
	}
	return wholefile.Write(f.path, permissions, t.WriteJSON)
}

func (f *timelineFile) rested() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return
	}
	start, engineClosed := time.Now(), f.source.Closed()
	f.failureMu.Lock()
	f.failuresWritten = 0
	f.failureMu.Unlock()
	f.rewriteLocked()
	if !engineClosed { // A program may close its engine and never its session.
		f.timer.Reset(max(leastRest, restPerWork*time.Since(start)))
	}
}

// opFailed also holds back the other ops that fail while the file is written.
func (f *timelineFile) opFailed() {
	ended := f.session.Err() != nil
	f.failureMu.Lock()
	if f.failuresWritten < failuresPerRest || (ended && !f.wroteEnd) {
		f.failuresWritten++
		f.wroteEnd = ended
		f.latestWrite = f.startRewrite()
	}
	written := f.latestWrite
	f.failureMu.Unlock()
	<-written
}

// startRewrite returns a channel that is closed once the file is up to date, or after diskPatience.
func (f *timelineFile) startRewrite() <-chan struct{} {
	ctx, done := context.WithTimeout(context.Background(), diskPatience)
	go func() {
		defer done()
		f.mu.Lock()
		defer f.mu.Unlock()
		if !f.closed {
			f.rewriteLocked()
		}
	}()
	return ctx.Done()
}

// rewriteLocked writes the last ops, unless nothing has happened. That an op is still running is news.
func (f *timelineFile) rewriteLocked() {
	t := f.last.Trace()
	count := t.Dropped + len(t.Events) + len(t.Spans)
	running := 0
	for _, s := range t.Spans {
		if s.Phase == trace.PhaseRunning {
			running++
		}
	}
	if count == f.shown && running == 0 {
		return
	}
	err := f.replace(t)
	if err == nil {
		f.shown = count - running
	} else if !f.warned {
		f.warned = true
		// A logger is the user's code, which might wait for the op that has failed.
		go f.session.cfg.Logger.Warn("HOROVOD_TIMELINE could not be brought up to date", zap.Error(err))
	}
}

// close writes the file for the last time.
func (f *timelineFile) close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	t := f.finalTrace()
	if f.inPlace != nil {
		return errors.Join(t.WriteJSON(f.inPlace), f.inPlace.Close())
	}
	f.timer.Stop()
	f.stopListening()
	return f.replace(t)
}

// finalTrace is that of the first ops, unless it would leave out a failure among the last.
func (f *timelineFile) finalTrace() *trace.Trace {
	if f.first == nil {
		return f.last.Trace()
	}
	first := f.first.Trace()
	if first.Dropped == 0 {
		return first
	}
	if last := f.last.Trace(); slices.ContainsFunc(last.Events, func(ev engine.Event) bool { return ev.Err != nil }) {
		return last
	}
	return first
}
