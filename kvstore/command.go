package kvstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/kvstore/internal/mesh"
	"github.com/varflow/varflow/kvstore/internal/protocol"
)

// Command waits for this worker's calls so far, and then runs the entry of Config.Commands with this name on every
// server. It returns their answers in rank order, and their errors joined. In AllReduce mode the only server is this rank.
func (s *Store) Command(ctx context.Context, name string, body []byte) ([][]byte, error) {
	return s.command(ctx, "Store.Command", name, &protocol.Command{Name: name}, slices.Clone(body))
}

// command gives an ask to every server, on behalf of a method, after this worker's calls so far.
func (s *Store) command(ctx context.Context, method, name string, ask protocol.Ask, body []byte) ([][]byte, error) {
	if err := recording.Forbid(ctx, method); err != nil {
		return nil, err
	}
	if err := cmp.Or(s.checkOpen(), checkLength("a command's name", name)); err != nil {
		return nil, fmt.Errorf("kvstore: %w", err)
	}
	if err := s.settle(ctx); err != nil {
		return nil, fmt.Errorf("kvstore: %w", err)
	}
	asked := s.askAll(s.roles.servers, ask, body)
	err := asked.outcome.Wait(ctx)
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("kvstore: command %q: %w", name, err)
	}
	return asked.answers, err
}

// pendingAsk is an ask that has gone to several servers. The answers may be read once the outcome is known.
type pendingAsk struct {
	answers [][]byte
	outcome callback.Future
}

// await ends when the servers have answered, or are lost.
func (p *pendingAsk) await() error { return p.outcome.Wait(context.Background()) }

// askAll sends an ask that belongs to no key. Each error names its server.
func (s *Store) askAll(servers []int, ask protocol.Ask, body []byte) *pendingAsk {
	asked := &pendingAsk{answers: make([][]byte, len(servers))}
	for i, done := range callback.Split(asked.outcome.Done, len(servers)) {
		request := &mesh.Outgoing{Server: servers[i], Priority: s.priority, Ask: ask, Body: body}
		request.Done = func(err error) {
			if _, named := errors.AsType[*collective.RankError](err); err != nil && !named {
				err = &collective.RankError{Rank: request.Server, Err: err}
			}
			if err == nil {
				asked.answers[i] = request.Answer
			}
			done(err)
		}
		s.mesh.Send(request)
	}
	return asked
}
