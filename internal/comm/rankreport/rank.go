package rankreport

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/collective/backend"
)

// Group is the group in which an event happens.
type Group interface {
	Rank() int
	BackendName() string
}

// slot is this process's place in the launcher's file.
type slot struct {
	mu     sync.Mutex
	file   *os.File // nil if there is no launcher to tell
	offset int64
	report Report
}

var (
	ownSlot = sync.OnceValue(openSlot)
	// settled says that there is nothing to withdraw. It starts false, since a wrapper may have run another program as this
	// rank before.
	settled atomic.Bool
)

// parseVariable reads what [File.Variable] writes.
func parseVariable(text string) (rank uint64, path string, err error) {
	rankText, path, _ := strings.Cut(text, ":")
	rank, err = strconv.ParseUint(rankText, 10, 32)
	return rank, path, err
}

func openSlot() *slot {
	rank, path, err := parseVariable(os.Getenv(variable))
	if err != nil {
		return &slot{}
	}
	// The file is out of reach for a rank in a container of its own. The launcher then goes by the order of exits.
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return &slot{}
	}
	return &slot{file: file, offset: int64(rank) * slotBytes}
}

// isForeign tells whether g is made of goroutines, or by the program itself. Its fate then says nothing of the launcher's job.
func isForeign(g Group) bool { return g.BackendName() == "local" || g.BackendName() == "" }

// EventOf returns [Heard] if blamed is another rank of g, and otherwise own. blamed is -1 if no rank is known to blame.
func EventOf(g Group, own Event, blamed int) Event {
	if blamed >= 0 && blamed != g.Rank() {
		return Heard
	}
	return own
}

// Tell reports an event in g.
func Tell(g Group, event Event) {
	s := ownSlot()
	if s.file == nil || isForeign(g) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if next := s.report.after(event, time.Now()); next.Event != s.report.Event {
		s.writeLocked(next)
	}
}

// TellError reports the failure of a call on all ranks of g, if it names the rank whose doing it is. The group stays sound
// or does not exist yet, so it reports nothing itself.
func TellError(g Group, err error) {
	if failure, ok := errors.AsType[*backend.RankError](err); ok {
		Tell(g, EventOf(g, Erred, failure.Rank))
	}
}

// MayHaveReport tells whether there may be a report to withdraw. It costs one load, so that every call can ask.
func MayHaveReport() bool { return !settled.Load() }

// Withdraw says that the program carries on with new work in g, so that what it has reported was not its end.
func Withdraw(g Group) {
	s := ownSlot()
	if s.file != nil && isForeign(g) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.report.isFinal() {
		s.writeLocked(Report{})
	}
}

func (s *slot) writeLocked(r Report) {
	s.report = r
	settled.Store(r.Event == Nothing || r.isFinal())
	if s.file != nil {
		encoded := r.encode()
		_, _ = s.file.WriteAt(encoded[:standingOffset], s.offset) // a lost report may misplace the blame, and must not fail the rank
	}
}
