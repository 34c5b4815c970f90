package kvstore

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/varflow/varflow/engine/trace"
)

// profile is a server's profiler.
type profile struct {
	*trace.Profiler
	file atomic.Pointer[string]
}

func (s *server) commandProfiler(name string, cfg ProfilerConfig) ([]byte, error) {
	switch p := &s.profile; {
	case name == "configure" && cfg.File != "" && !filepath.IsLocal(cfg.File):
		return nil, fmt.Errorf("%q is not a name within the server's folder", cfg.File)
	case name == "configure":
		p.file.Store(&cfg.File)
		p.Configure(trace.Config{MaxBytes: cfg.MaxBytes, Rank: s.rank})
	case name == "start":
		p.Start()
	case name == "stop":
		p.Stop()
	case name == "pause":
		p.Pause()
	case name == "resume":
		p.Resume()
	case name == "dump":
		return s.dump()
	default:
		return nil, fmt.Errorf("unknown command %q", name)
	}
	return nil, nil
}

// dump goes through os.Root, which also refuses a link that leads out of the folder.
func (s *server) dump() ([]byte, error) {
	if s.cfg.Dir == "" {
		return nil, errors.New("this server has no Config.Dir to write in")
	}
	name := cmp.Or(*cmp.Or(s.profile.file.Load(), new(string)), "profile.json")
	name = fmt.Sprint(strings.TrimSuffix(name, filepath.Ext(name)), ".rank", s.rank, filepath.Ext(name))
	root, err := os.OpenRoot(s.cfg.Dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	file, err := root.Create(name)
	if err != nil {
		return nil, err
	}
	return []byte(filepath.Join(s.cfg.Dir, name)), errors.Join(s.profile.Dump(file), file.Close())
}
