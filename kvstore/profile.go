package kvstore

import (
	"context"

	"github.com/varflow/varflow/kvstore/internal/protocol"
)

// ProfilerConfig sets the servers' profilers up.
type ProfilerConfig struct {
	// File is a name within each server's Config.Dir, to which the server adds its rank. "" means "profile.json".
	File string
	// MaxBytes is that of trace.Config.
	MaxBytes int
}

// ConfigureProfiler replaces the settings of the servers' profilers.
func (s *Store) ConfigureProfiler(ctx context.Context, cfg ProfilerConfig) error {
	ask := &protocol.Profile{Action: protocol.Configure, File: cfg.File, MaxBytes: cfg.MaxBytes}
	_, err := s.command(ctx, "Store.ConfigureProfiler", "configure", ask, nil)
	return err
}

// StartProfiler has the servers' profilers begin anew. They record the engine's ops and each key's updates.
func (s *Store) StartProfiler(ctx context.Context) error {
	_, err := s.command(ctx, "Store.StartProfiler", "start", &protocol.Profile{Action: protocol.Start}, nil)
	return err
}

// StopProfiler ends the servers' recordings, and keeps them.
func (s *Store) StopProfiler(ctx context.Context) error {
	_, err := s.command(ctx, "Store.StopProfiler", "stop", &protocol.Profile{Action: protocol.Stop}, nil)
	return err
}

// PauseProfiler has the servers' profilers leave out what follows, until ResumeProfiler.
func (s *Store) PauseProfiler(ctx context.Context) error {
	_, err := s.command(ctx, "Store.PauseProfiler", "pause", &protocol.Profile{Action: protocol.Pause}, nil)
	return err
}

// ResumeProfiler ends a pause.
func (s *Store) ResumeProfiler(ctx context.Context) error {
	_, err := s.command(ctx, "Store.ResumeProfiler", "resume", &protocol.Profile{Action: protocol.Resume}, nil)
	return err
}

// DumpProfiler has each server write its trace, and returns the files' paths on the servers.
func (s *Store) DumpProfiler(ctx context.Context) (paths []string, err error) {
	answers, err := s.command(ctx, "Store.DumpProfiler", "dump", &protocol.Profile{Action: protocol.Dump}, nil)
	for _, answer := range answers {
		paths = append(paths, string(answer))
	}
	return paths, err
}
