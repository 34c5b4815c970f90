package kvstore

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/recording"
)

// Command waits for this worker's calls so far, and then runs the entry of Config.Commands with this name on every
// server. It returns their answers in rank order, and their errors joined. In AllReduce mode the only server is this rank.
func (s *Store) Command(ctx context.Context, name string, body []byte) ([][]byte, error) {
	if err := recording.Forbid(ctx, "Store.Command"); err != nil {
		return nil, err
	}
	return s.command(ctx, kindCommand, name, body)
}

// ProfilerConfig sets the servers' profilers up.
type ProfilerConfig struct {
	// File is a name within each server's Config.Dir, to which the server adds its rank. "" means "profile.json".
	File string
	// MaxBytes is that of trace.Config.
	MaxBytes int
}

// ConfigureProfiler replaces the settings of the servers' profilers.
func (s *Store) ConfigureProfiler(ctx context.Context, cfg ProfilerConfig) error {
	return s.builtIn(ctx, "Store.ConfigureProfiler", "configure", builtIn{ProfilerConfig: cfg})
}

// StartProfiler has the servers' profilers begin anew. They record the engine's ops and each key's updates.
func (s *Store) StartProfiler(ctx context.Context) error {
	return s.builtIn(ctx, "Store.StartProfiler", "start", builtIn{})
}

// StopProfiler ends the servers' recordings, and keeps them.
func (s *Store) StopProfiler(ctx context.Context) error {
	return s.builtIn(ctx, "Store.StopProfiler", "stop", builtIn{})
}

// PauseProfiler has the servers' profilers leave out what follows, until ResumeProfiler.
func (s *Store) PauseProfiler(ctx context.Context) error {
	return s.builtIn(ctx, "Store.PauseProfiler", "pause", builtIn{})
}

// ResumeProfiler ends a pause.
func (s *Store) ResumeProfiler(ctx context.Context) error {
	return s.builtIn(ctx, "Store.ResumeProfiler", "resume", builtIn{})
}

// DumpProfiler has each server write its trace, and returns the files' paths on the servers.
func (s *Store) DumpProfiler(ctx context.Context) (paths []string, err error) {
	if err := recording.Forbid(ctx, "Store.DumpProfiler"); err != nil {
		return nil, err
	}
	answers, err := s.command(ctx, kindBuiltIn, "dump", []byte("{}"))
	for _, answer := range answers {
		paths = append(paths, string(answer))
	}
	return paths, err
}

// builtIn is the body of a command that every server knows.
type builtIn struct {
	ProfilerConfig
	Rate string
}

// builtIn sends the command with this name, on behalf of a method.
func (s *Store) builtIn(ctx context.Context, method, name string, b builtIn) error {
	if err := recording.Forbid(ctx, method); err != nil {
		return err
	}
	body, err := json.Marshal(b)
	if err == nil {
		_, err = s.command(ctx, kindBuiltIn, name, body)
	}
	return err
}

func (s *Store) command(ctx context.Context, k kind, name string, body []byte) ([][]byte, error) {
	s.mu.Lock()
	err := s.refusal(name)
	s.mu.Unlock()
	if err = cmp.Or(err, s.settle(ctx)); err != nil {
		return nil, fmt.Errorf("kvstore: %w", err)
	}
	var all callback.Future
	answers, body := make([][]byte, len(s.servers)), slices.Clone(body)
	for i, done := range callback.Split(all.Done, len(s.servers)) {
		s.call(s.servers[i], message{kind: k, key: name, priority: s.priority}, &call{data: body, done: func(answer []byte, err error) {
			if _, named := errors.AsType[*collective.RankError](err); err != nil && !named {
				err = &collective.RankError{Rank: s.servers[i], Err: err}
			}
			answers[i] = answer
			done(err)
		}})
	}
	if err = all.Wait(ctx); ctx.Err() != nil && err != nil {
		return nil, fmt.Errorf("kvstore: command %q: %w", name, err)
	}
	return answers, err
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
	switch name {
	case "set rate":
		return nil, s.setRate(b.Rate)
	case "get rate":
		return s.rateText(), nil
	}
	return s.commandProfiler(name, b.ProfilerConfig)
}
