package kvstore

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/varflow/varflow/engine/trace"
)

// profile is a server's profiler.
type profile struct {
	*trace.Profiler
	file atomic.Pointer[string]
}

func (s *server) command(x *exchange) error {
	body, err := x.body(nil)
	if err != nil {
		return err
	}
	var answer []byte
	if x.kind == kindBuiltIn {
		answer, err = s.builtIn(x.key, body)
	} else if run := s.cfg.Commands[x.key]; run != nil {
		answer, err = run(s.ctx, slices.Clone(body))
	} else {
		err = fmt.Errorf("unknown command %q", x.key)
	}
	if err == nil {
		x.reply(answer, nil)
	}
	return err
}

func (s *server) builtIn(name string, body []byte) ([]byte, error) {
	var b builtIn
	if err := json.Unmarshal(body, &b); err != nil {
		return nil, err
	}
	switch p := &s.profile; {
	case name == "set rate":
		return nil, s.setRate(b.Rate)
	case name == "get rate":
		return s.rateText(), nil
	case name == "configure" && b.File != "" && !filepath.IsLocal(b.File):
		return nil, fmt.Errorf("%q is not a name within the server's folder", b.File)
	case name == "configure":
		p.file.Store(&b.File)
		p.Configure(trace.Config{MaxBytes: b.MaxBytes, Rank: s.rank})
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
