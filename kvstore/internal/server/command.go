package server

import (
	"context"
	"fmt"
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/kvstore/internal/mesh"
	"github.com/varflow/varflow/kvstore/internal/pieces"
	"github.com/varflow/varflow/kvstore/internal/protocol"
)

// startCommand serves a request that belongs to no key. It gets a goroutine, since it may block for as long as it likes, even
// until another has come. A worker blocks for each, so they are few.
func (s *Server) startCommand(r mesh.Incoming) {
	s.mu.Lock()
	stopped := s.stopped
	if stopped == nil {
		s.commands.Add(1)
	}
	s.mu.Unlock()
	if stopped != nil {
		r.Fail(stopped)
		return
	}
	var answer []byte
	callback.Go(func(err error) {
		defer s.commands.Done()
		if err != nil {
			r.Fail(err)
		} else {
			r.Reply(slices.Clone(answer), func() {}) // The user's command may reuse its memory.
		}
	}, func() (err error) {
		answer, err = s.command(r)
		return err
	})
}

func (s *Server) command(r mesh.Incoming) (answer []byte, err error) {
	switch ask := r.Ask.(type) {
	case *protocol.Command:
		return s.runUsersCommand(ask.Name, r)
	case *protocol.Profile:
		return s.driveProfiler(ask)
	case *protocol.SetRate:
		err = s.setRate(ask)
	case *protocol.GetRate:
		answer = s.encodedRate()
	case *protocol.Save:
		_, err = s.Save(pieces.Contents{Iteration: ask.Iteration}, ask.Keep, true)
	case *protocol.OpenCheckpoint:
		_, _, err = s.OpenCheckpoint()
	case *protocol.CloseCheckpoint:
		s.CloseCheckpoint()
	default:
		err = fmt.Errorf("%T is no command: %w", ask, wire.ErrMalformed)
	}
	return answer, err
}

func (s *Server) runUsersCommand(name string, r mesh.Incoming) ([]byte, error) {
	run := s.cfg.Commands[name]
	if run == nil {
		return nil, fmt.Errorf("unknown command %q", name)
	}
	if r.AtHand() {
		return run(s.ctx, slices.Clone(r.Body))
	}
	var fetched callback.Future
	body := make([]byte, r.Size)
	r.Fetch(0, body, fetched.Done)
	if err := fetched.Wait(context.Background()); err != nil { // It ends with its link.
		return nil, err
	}
	return run(s.ctx, body)
}
