package server

import (
	"fmt"
	"reflect"

	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/kvstore/internal/rounds"
)

// plan is the machine's Plan. It runs under the lock, so it calls none of the user's code and allocates no data.
func (s *Server) plan(t *task) (cost rounds.Cost, err error) {
	t.Work.entry.State = flight.CodeTransferring
	first := t.Requests[0].Value
	for _, r := range t.Requests[1:] {
		if reflect.TypeOf(r.Value.Ask) != reflect.TypeOf(first.Ask) {
			return cost, fmt.Errorf("key %q: a round has both %T and %T: %w", first.key.name, first.Ask, r.Value.Ask, wire.ErrMalformed)
		}
	}
	var w work
	switch ask := first.Ask.(type) {
	case *protocol.Init:
		w, cost, err = s.planInit(first, ask)
	case *protocol.Drop:
		w = &dropWork{server: s, key: first.key}
	default:
		w, cost, err = s.planOnShare(t)
	}
	t.Work.work = w
	return cost, err
}

// planOnShare is for the tasks that need a share of their key.
func (s *Server) planOnShare(t *task) (work, rounds.Cost, error) {
	first := t.Requests[0].Value
	h := first.key.holding.Load()
	if h == nil {
		return nil, rounds.Cost{}, fmt.Errorf("%w %q", ErrUnknownKey, first.key.name)
	}
	target := target{s, first.key.name, h}
	switch ask := first.Ask.(type) {
	case *protocol.Push:
		return target.planPush(t)
	case *protocol.StoreSum:
		return target.planStoreSum(t)
	case *protocol.Pull:
		return target.planPull(first, ask)
	case *protocol.SetState:
		return target.planSetState(first)
	default:
		return target.planGetState()
	}
}

// target is the share on which a task works.
type target struct {
	server *Server
	key    string
	*holding
}
