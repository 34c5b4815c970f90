package flightreport

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/varflow/varflow/internal/base/printable"
	"github.com/varflow/varflow/internal/comm/flight"
)

// Write reports on the latest job that has records in some files and folders, and lists the others.
func Write(w io.Writer, paths []string) error {
	var all jobs
	for _, path := range paths {
		if err := all.load(path); err != nil {
			return err
		}
	}
	if len(all.byID) == 0 {
		return errors.Join(append(all.unread,
			fmt.Errorf("no flight records: a job writes them only if %s is set, and only when it is in trouble", flight.Variable))...)
	}
	_, err := io.WriteString(w, all.report())
	return err
}

// load passes over a file in a folder that cannot be read, since the other ranks' records are of use without it.
func (all *jobs) load(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return all.loadFile(path)
	}
	files, err := os.ReadDir(path)
	for _, file := range files {
		if !strings.HasPrefix(file.Name(), "flight-") || filepath.Ext(file.Name()) != ".json" {
			continue
		}
		if err := all.loadFile(filepath.Join(path, file.Name())); err != nil {
			all.unread = append(all.unread, err)
		}
	}
	return err
}

func (all *jobs) loadFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	record, err := flight.Read(file)
	if err = errors.Join(err, file.Close()); err != nil {
		return fmt.Errorf("%s: %w", printable.Name(path), err)
	}
	all.add(record)
	return nil
}

// jobs are all that have records.
type jobs struct {
	byID   map[jobID]*job
	unread []error
}

// jobID has the size too, for the jobs that have no id.
type jobID struct {
	id   string
	size int
}

func (all *jobs) add(r *flight.Record) {
	id := jobID{r.Job, r.Size}
	if all.byID == nil {
		all.byID = map[jobID]*job{}
	}
	if all.byID[id] == nil {
		all.byID[id] = &job{jobID: id, ranks: map[int]*rank{}}
	}
	all.byID[id].add(r)
}

// latestFirst orders the jobs by their last records.
func (all *jobs) latestFirst() (sorted []*job) {
	for _, j := range all.byID {
		sorted = append(sorted, j)
	}
	slices.SortFunc(sorted, func(a, b *job) int {
		return cmp.Or(b.written.Compare(a.written), cmp.Compare(a.id, b.id), a.size-b.size)
	})
	return sorted
}
