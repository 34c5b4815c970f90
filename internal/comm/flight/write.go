package flight

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/varflow/varflow/internal/base/wholefile"
	"github.com/varflow/varflow/internal/launch/setting"
)

// Variable names the folder for records.
const Variable = "VARFLOW_FLIGHT_DIR"

// Folder returns the folder for records, or "" if none is set. It makes it and tries it, so that a job does not learn only at
// its end that nothing can be written.
func Folder() (string, error) {
	given := os.Getenv(Variable)
	folder, err := setting.Folder(given)
	if err != nil {
		return "", fmt.Errorf("%s is %q: %w", Variable, given, err)
	}
	if folder == "" {
		return "", nil
	}
	if err := tryFolder(folder); err != nil {
		return "", fmt.Errorf("%s is %q: want a folder in which flight records can be written: %w", Variable, given, err)
	}
	return folder, nil
}

func tryFolder(folder string) error {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	file, err := os.CreateTemp(folder, ".flight-*.tmp")
	if err != nil {
		return err
	}
	return errors.Join(file.Close(), os.Remove(file.Name()))
}

const (
	// writePatience is how long an error waits for its record. It is less than the grace of varflow run.
	writePatience = 2 * time.Second

	// Each cause may have a burst of records, and then one in each interval. So an error that a program tolerates at every
	// step costs little, and takes no record from trouble of another kind.
	burstWrites   = 4
	writeInterval = 10 * time.Second
	// echoTime is how long trouble with the same words is taken for the same. One abort reaches a rank on many links.
	echoTime = time.Second

	// A rank keeps its first records of a job, which show how the trouble began, and its last, which show how it has ended.
	keptFirst, keptLast = 3, 5
)

// trouble is why a record is written.
type trouble struct {
	cause  Cause
	reason string
	blamed *int
}

// writes is the state of a recorder's writing. Each write has a goroutine, which waits for the one before it.
type writes struct {
	count   int
	latest  *write
	byCause map[Cause]causeHistory
}

type causeHistory struct {
	reason string
	at     time.Time
	// paidUntil moves on by one interval with each write, and may be a burst ahead of the present.
	paidUntil time.Time
}

// admit tells whether trouble is to have a record of its own.
func (w *writes) admit(t trouble, now time.Time) bool {
	last := w.byCause[t.cause]
	isFinal := t.cause == Abort || t.cause == Loss // Every later call fails with the same error.
	isEcho := t.reason == last.reason && (isFinal || now.Sub(last.at) < echoTime)
	if isEcho || last.paidUntil.Sub(now) > (burstWrites-1)*writeInterval {
		return false
	}
	if last.paidUntil.Before(now) {
		last.paidUntil = now
	}
	if w.byCause == nil {
		w.byCause = map[Cause]causeHistory{}
	}
	w.byCause[t.cause] = causeHistory{t.reason, now, last.paidUntil.Add(writeInterval)}
	return true
}

// startWrite returns the latest write. That is an earlier one if the trouble gets no record of its own.
func (r *Recorder) startWrite(t trouble) *write {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, previous := time.Now(), r.writes.latest
	if !r.writes.admit(t, now) {
		return previous
	}
	r.writes.count++
	w := &write{number: r.writes.count, deadline: now.Add(writePatience), ended: make(chan struct{})}
	r.writes.latest = w
	go func() {
		defer close(w.ended)
		record := r.newRecord(t, w.number)
		if previous != nil {
			<-previous.ended
		}
		if err := r.store(record); err != nil {
			fmt.Fprintf(os.Stderr, "varflow: rank %d cannot write its flight record: %v\n", r.rank, err)
		}
	}()
	return w
}

// write is one record on its way to the folder.
type write struct {
	number   int
	deadline time.Time // for all who wait for it, so that a disk that hangs does not hold each error back anew
	ended    chan struct{}
}

func (w *write) await() {
	select {
	case <-w.ended:
	case <-time.After(time.Until(w.deadline)):
	}
}

// store gives a file its name only once it is whole. It does not sync, since it is the process that is about to end.
func (r *Recorder) store(record *Record) error {
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	if err := wholefile.WriteBytes(r.pathOf(record.Job, record.Number), 0o666, append(text, '\n')); err != nil {
		return err
	}
	if old := record.Number - keptLast; old > keptFirst {
		_ = os.Remove(r.pathOf(record.Job, old)) // Its write may have failed, or the user may have taken it.
	}
	return nil
}

// pathOf returns a path that no other process, attempt or view uses, since each has an id of its own.
func (r *Recorder) pathOf(job string, number int) string {
	return filepath.Join(r.folder, fmt.Sprintf("flight-%s-rank%d-%d.json", cmp.Or(job, formatID(r.proposal)), r.rank, number))
}
