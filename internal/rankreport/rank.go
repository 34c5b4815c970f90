package rankreport

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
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
	// blank says that there is nothing to withdraw. It starts false, since a wrapper may have run another program as this
	// rank before.
	blank atomic.Bool
)

func openSlot() *slot {
	rankText, path, _ := strings.Cut(os.Getenv(variable), ":")
	rank, err := strconv.ParseUint(rankText, 10, 32)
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

// Tell reports an event in g. blamed is the rank of g with which the event began, or -1 if none is known.
// If that is another rank, the event is [Heard].
func Tell(g Group, event Event, blamed int) {
	s := ownSlot()
	if s.file == nil || g.BackendName() == "local" { // goroutines that play ranks are not the launcher's
		return
	}
	if blamed >= 0 && blamed != g.Rank() {
		event = Heard
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if next := s.report.after(event, time.Now()); next.Event != s.report.Event {
		s.writeLocked(next)
	}
}

// Stands tells whether there may be a report to withdraw. It costs one load, so that every call can ask.
func Stands() bool { return !blank.Load() }

// Withdraw says that the program carries on with new work, so that what it has reported was not its end.
func Withdraw() {
	s := ownSlot()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writeLocked(Report{})
}

func (s *slot) writeLocked(r Report) {
	s.report = r
	blank.Store(r.Event == Nothing)
	if s.file != nil {
		encoded := r.encode()
		_, _ = s.file.WriteAt(encoded[:], s.offset) // a lost report may misplace the blame, and must not fail the rank
	}
}
