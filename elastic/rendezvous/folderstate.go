package rendezvous

import (
	"crypto/rand"
	"fmt"
	"os"
	"time"

	"github.com/varflow/varflow/elastic/rendezvous/internal/filelock"
	"github.com/varflow/varflow/elastic/rendezvous/internal/folderlog"
)

// folderState is what one connection knows of its folder. It is for one goroutine.
//
// Keys, arrivals and ends all go through the log, so every process learns them in one order, also of a death that only
// another host could prove. Silence is each observer's own finding: see folderpresence.go.
type folderState struct {
	log  *folderlog.Log
	self *folderlog.Process
	lock *filelock.Lock

	keys      map[string]bool
	processes map[string]*peer
	changes   Changes // since the last takeChanges

	// These queues hold the other processes, in the order of their next probes.
	present, silent []*peer

	lastPoll time.Time
	watched  time.Duration // for how long this process has been running, with the folder in reach
	lastBeat time.Time
	beats    uint64
}

func joinFolder(dir string, cfg Config) (*folderState, error) {
	log, err := folderlog.Open(dir)
	if err != nil {
		return nil, err
	}
	self := &folderlog.Process{ID: cfg.ProcessID, Files: rand.Text(), Timeout: cfg.PeerTimeout}
	lock, err := filelock.Create(log.LockPath(self))
	if err != nil {
		return nil, err
	}
	self.Lock = lock.Identity
	s := &folderState{
		log: log, self: self, lock: lock, keys: map[string]bool{}, processes: map[string]*peer{}, changes: noChanges(),
		lastPoll: time.Now(),
	}
	if err := s.announce(); err != nil {
		lock.Release()
		// If the log may have this process, its free lock must stay to prove that it is gone.
		if p := s.processes[self.ID]; p != nil && p.Files != self.Files {
			log.RemoveFiles(self)
		}
		return nil, err
	}
	return s, nil
}

func (s *folderState) announce() error {
	if err := os.WriteFile(s.log.BeatPath(s.self), nil, 0o600); err != nil {
		return err
	}
	isUnknown := func() bool { return s.processes[s.self.ID] == nil }
	if err := s.log.Append(s.self, folderlog.Entry{Joined: s.self}, isUnknown, s.apply); err != nil {
		return err
	}
	if s.processes[s.self.ID].Files != s.self.Files {
		return fmt.Errorf("another connection has had the id %q", s.self.ID)
	}
	// All are probed, so that the first Watch calls none Present that is known to be dead.
	return s.probeQueue(&s.present, len(s.present))
}

// apply takes in the next entry of the log.
func (s *folderState) apply(e folderlog.Entry) {
	switch {
	case e.Key != "" && !s.keys[e.Key]:
		s.keys[e.Key] = true
		s.changes.Keys[e.Key] = e.Value
	case e.Joined != nil && s.processes[e.Joined.ID] == nil:
		p := &peer{Process: e.Joined, lastSign: s.watched}
		s.processes[p.ID] = p
		s.setPresence(p, Present)
		if p.ID != s.self.ID {
			s.present = append(s.present, p)
		}
	case s.processes[e.Gone] != nil:
		s.setPresence(s.processes[e.Gone], Gone)
	}
}

func (s *folderState) takeChanges() Changes {
	changes := s.changes
	if changes.isEmpty() {
		return Changes{}
	}
	s.changes = noChanges()
	return changes
}

func (s *folderState) isGone() bool { return s.processes[s.self.ID].presence == Gone }

func (s *folderState) create(key string, value []byte) error {
	isNeeded := func() bool { return !s.keys[key] && !s.isGone() }
	err := s.log.Append(s.self, folderlog.Entry{Key: key, Value: value}, isNeeded, s.apply)
	if s.isGone() {
		return ErrGone
	}
	return err
}

// recordGone writes down the end of a process, unless another has.
func (s *folderState) recordGone(p *peer) error {
	isNeeded := func() bool { return p.presence != Gone }
	if err := s.log.Append(s.self, folderlog.Entry{Gone: p.ID}, isNeeded, s.apply); err != nil {
		return err
	}
	s.log.RemoveFiles(p.Process)
	return nil
}

// leave need not try again in an outage, since the free lock tells the others of this host once that is over.
func (s *folderState) leave() error {
	err := s.recordGone(s.processes[s.self.ID])
	s.lock.Release()
	if err == nil {
		s.log.RemoveFiles(s.self) // Windows removes no file that is open
	}
	return err
}
