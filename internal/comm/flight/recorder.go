package flight

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"
)

// Recorder holds the logs of one rank of a job, and writes its records.
type Recorder struct {
	clock      Clock
	folder     string // or "" to write nothing
	rank, size int
	started    time.Time
	proposal   uint64 // for the job's id; never 0

	// mu is never held while a log's lock is taken, or a file is written. So it may be taken under any lock.
	mu      sync.Mutex
	job     uint64 // 0 until the ranks have agreed
	view    View
	sources []Source
	closed  []LogRecord // the last few logs, as they were at their end
	writes  writes
}

// Source is a log of any make.
type Source interface {
	// Copy is called on any goroutine, whatever the log's keeper is doing.
	Copy() LogRecord
}

// keptClosedLogs bounds the memory of a program that makes groups and sessions again and again.
const keptClosedLogs = 16

// New starts a rank's recorder, and returns the part of its first group. folder comes from [Folder].
func New(folder string, rank, size int) *GroupRecorder {
	r := &Recorder{folder: folder, rank: rank, size: size, started: time.Now(), proposal: NewJobID()}
	r.clock.start(folder != "") // With no folder nobody could read the times, so the program is spared the timer.
	if size == 1 {
		r.job = r.proposal
	}
	return &GroupRecorder{Recorder: r, id: "world"}
}

// NewJobID is never 0.
func NewJobID() uint64 { return rand.Uint64() | 1 } //nolint:gosec // It is no secret.

// Clock returns the clock of the rank's entries.
func (r *Recorder) Clock() *Clock { return &r.clock }

// Proposal is the id that the job has if this is its rank 0.
func (r *Recorder) Proposal() uint64 { return r.proposal }

// SetJob takes rank 0's proposal, unless the job has an id already.
func (r *Recorder) SetJob(id uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.job == 0 {
		r.job = id
	}
}

// View is what a recorder knows of a job that is one view of an elastic job.
type View struct {
	Number int
	// IsPlannedEnd tells the errors with which the calls of a view fail when it ends in good order. They get no record.
	IsPlannedEnd func(error) bool
}

// SetView says that the job is a view.
func (r *Recorder) SetView(v View) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.view = v
}

func (r *Recorder) isPlannedEnd(err error) bool {
	r.mu.Lock()
	isPlannedEnd := r.view.IsPlannedEnd
	r.mu.Unlock()
	return isPlannedEnd != nil && isPlannedEnd(err)
}

// Add makes a log part of the records. With no folder there are none, and the recorder keeps no log's keeper alive.
func (r *Recorder) Add(s Source) {
	if r.folder == "" {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sources = append(r.sources, s)
}

// Remove replaces a log with its last copy.
func (r *Recorder) Remove(s Source) {
	if r.folder == "" {
		return
	}
	last := s.Copy()
	last.Closed = true
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.Index(r.sources, s)
	if i < 0 {
		return
	}
	r.sources = slices.Delete(r.sources, i, i+1)
	if len(last.Entries) == 0 {
		return
	}
	if len(r.closed) == keptClosedLogs {
		r.closed = slices.Delete(r.closed, 0, 1)
	}
	r.closed = append(r.closed, last)
}

// newRecord copies all logs.
func (r *Recorder) newRecord(t trouble, number int) *Record {
	host, _ := os.Hostname() // A record is of use without it.
	record := &Record{
		Format: Format, Version: Version, Rank: r.rank, Size: r.size, Host: host, PID: os.Getpid(),
		Started: r.started, Written: time.Now(), Number: number, Cause: t.cause, Reason: t.reason, Blamed: t.blamed,
	}
	r.mu.Lock()
	if r.job != 0 {
		record.Job = formatID(r.job)
	}
	record.View = r.view.Number
	record.Logs = append([]LogRecord{}, r.closed...)
	sources := slices.Clone(r.sources)
	r.mu.Unlock()

	for _, s := range sources {
		if log := s.Copy(); len(log.Entries) > 0 {
			record.Logs = append(record.Logs, log)
		}
	}
	return record
}

func formatID(id uint64) string { return fmt.Sprintf("%016x", id) }
