package kvstore

import (
	"bytes"
	"context"
	"fmt"
	"maps"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/kvstore/internal/mesh"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/kvstore/internal/saved"
	"github.com/varflow/varflow/tensor"
)

// This file brings what the servers hold to worker 0, for a snapshot.

// fetchAll gets what the servers hold.
func (s *Store) fetchAll(keys []*key, into snapshot) error {
	var fetched callback.Future
	parts := make([]snapshot, len(keys))
	for i, done := range callback.Split(fetched.Done, len(keys)) {
		parts[i] = snapshot{}
		s.fetchKey(keys[i].placed, parts[i], done)
	}
	if err := fetched.Wait(context.Background()); err != nil { // The requests end with their links.
		return err
	}
	for _, part := range parts {
		maps.Copy(into, part)
	}
	rate, err := s.fetchRate()
	if rate != nil {
		into[stepper.RateName] = rate
	}
	return err
}

// fetchKey gets a key's value, and then the updater's state for it.
func (s *Store) fetchKey(e *entry, into snapshot, done callback.Done) {
	value := tensor.Zeros(e.DType, e.Shape...)
	into[saved.Name(e.key.name)] = value
	pulls, states := e.newRequests(s.priority), e.newRequests(s.priority)
	for i, sh := range e.shares {
		pulls[i].Ask, pulls[i].Answer = &protocol.Pull{Key: e.key.name, BeforeState: true}, sh.Of(value.Buffer()).Bytes()
		states[i].Ask = &protocol.GetState{Key: e.key.name}
	}
	s.send(pulls, func(err error) {
		if err != nil {
			done(err)
			return
		}
		s.send(states, func(err error) {
			if err != nil {
				done(err)
				return
			}
			withoutBlocking(e.bytes, func() { done(e.joinStates(states, into)) })
		})
	})
}

// joinStates puts together the answers to a GetState for each share.
func (e *entry) joinStates(answered []mesh.Outgoing, into snapshot) error {
	var joined []*tensor.Tensor
	for n, sh := range e.shares {
		states, err := saved.ParseStates(answered[n].Answer)
		if err != nil {
			return fmt.Errorf("key %q: %w", e.key.name, err)
		}
		if n > 0 && len(states) != len(joined) {
			return e.errStatesDiffer("the number of tensors")
		}
		for i, state := range states {
			name := state.Kind.Name(saved.Name(e.key.name), i)
			if n == 0 {
				joined = append(joined, tensor.Zeros(state.DType, state.Kind.Shape(e.Shape)...))
				into[name] = joined[i]
			}
			span := state.Kind.Span(sh.Span)
			sameKind := into[name] == joined[i] // The name follows from the kind.
			fits := span.To <= joined[i].Len() && span.Len()*state.DType.Size() == len(state.Data)
			if !sameKind || !fits || joined[i].DType() != state.DType {
				return e.errStatesDiffer(fmt.Sprint("tensor ", i))
			}
			place := span.Of(joined[i].Buffer()).Bytes()
			if n > 0 && state.Kind == saved.Scalar && !bytes.Equal(place, state.Data) {
				return e.errStatesDiffer(fmt.Sprint("scalar ", i))
			}
			copy(place, state.Data)
		}
	}
	return nil
}

func (e *entry) errStatesDiffer(what string) error {
	return fmt.Errorf("key %q is split over the servers, whose updaters differ in %s of its state: a snapshot can hold only one", e.key.name, what)
}
