package server

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/kvstore/internal/protocol"
)

// profile is a server's profiler.
type profile struct {
	*trace.Profiler
	file atomic.Pointer[string]
	// wasStarted saves a server that is never profiled from reading the clock.
	wasStarted atomic.Bool
}

// now returns the zero Time if nothing can be recorded.
func (p *profile) now() time.Time {
	if !p.wasStarted.Load() {
		return time.Time{}
	}
	return time.Now()
}

// noteUpdate records an update that has just ended, and the adding of its sum.
func (p *profile) noteUpdate(key string, began, added time.Time) {
	if !began.IsZero() {
		p.AddSpan(trace.Span{Name: key, Phase: "receive", Start: began, End: added})
		p.AddSpan(trace.Span{Name: key, Phase: "update", Start: added, End: time.Now()})
	}
}

func (s *Server) driveProfiler(ask *protocol.Profile) (answer []byte, err error) {
	switch p := &s.profile; ask.Action {
	case protocol.Configure:
		if ask.File != "" && !filepath.IsLocal(ask.File) {
			return nil, fmt.Errorf("%q is not a name within the server's folder", ask.File)
		}
		p.file.Store(&ask.File)
		p.Configure(trace.Config{MaxBytes: ask.MaxBytes, Rank: s.cfg.Rank})
	case protocol.Start:
		p.wasStarted.Store(true)
		p.Start()
	case protocol.Stop:
		p.Stop()
	case protocol.Pause:
		p.Pause()
	case protocol.Resume:
		p.Resume()
	case protocol.Dump:
		return s.dump()
	}
	return nil, nil
}

// dump goes through os.Root, which also refuses a link that leads out of the folder.
func (s *Server) dump() ([]byte, error) {
	dir := s.cfg.Folder.Dir
	if dir == "" {
		return nil, errors.New("this server has no Config.Dir to write in")
	}
	name := "profile.json"
	if configured := s.profile.file.Load(); configured != nil && *configured != "" {
		name = *configured
	}
	name = fmt.Sprint(strings.TrimSuffix(name, filepath.Ext(name)), ".rank", s.cfg.Rank, filepath.Ext(name))
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	file, err := root.Create(name)
	if err != nil {
		return nil, err
	}
	return []byte(filepath.Join(dir, name)), errors.Join(s.profile.Dump(file), file.Close())
}
