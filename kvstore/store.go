package kvstore

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/sentinel"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

var (
	// ErrUnknownKey is wrapped by the failure of a call whose key has had no Init.
	ErrUnknownKey = sentinel.New("unknown key")
	// ErrClosed is the failure of a call made after [Store.Close].
	ErrClosed = sentinel.New("kvstore is closed")
)

// Config sets a store up. The zero value is a local store that assigns.
type Config struct {
	// Group is nil for a local store. A group of more than one rank is not supported.
	Group *collective.Group
	// Updater applies each round's sum. nil assigns it.
	Updater Updater
}

// Store holds tensors by key. Its methods are safe for concurrent use. It never aliases a caller's tensor.
type Store struct {
	engine  *engine.Engine
	updater Updater
	open    *vars.Var // every op reads it, so that Close can wait for them all

	mu      sync.Mutex
	entries map[string]*entry
	closed  bool
}

// entry is a key since its latest Init. Two variables keep apart the two ways in which it can fail.
type entry struct {
	// value guards stored and sum. Pushes update it, so it takes an error only from a failed Init or updater.
	value *vars.Var
	// round is overwritten by each push, so it holds the error of the latest round.
	round *vars.Var

	stored *tensor.Tensor // nil if Init had no tensor
	sum    *tensor.Tensor // made by the first push that needs it
}

// New returns a store whose ops run on e.
func New(_ context.Context, e *engine.Engine, cfg Config) (*Store, error) {
	if e == nil {
		return nil, errors.New("kvstore: New needs an engine")
	}
	if cfg.Group != nil && cfg.Group.Size() > 1 {
		return nil, fmt.Errorf("kvstore: a store over %d ranks: %w", cfg.Group.Size(), errors.ErrUnsupported)
	}
	return &Store{engine: e, updater: cfg.Updater, open: vars.New("kvstore"), entries: map[string]*entry{}}, nil
}

// Close waits for the calls made so far, and refuses later ones. The errors of the calls stay with the engine.
func (s *Store) Close(ctx context.Context) error {
	s.mu.Lock()
	s.closed, s.entries = true, nil
	s.mu.Unlock()
	s.engine.Clear(ctx, s.open)
	if err := s.engine.Wait(ctx, s.open); err != nil {
		return fmt.Errorf("kvstore: Close: %w", err)
	}
	return nil
}

// create returns a new entry for key, and tells whether it replaces one.
func (s *Store) create(key string, like *tensor.Tensor) (_ *entry, again bool, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, false, ErrClosed
	}
	old, again := s.entries[key]
	e := &entry{value: vars.New(key), round: vars.New(key)}
	if again {
		e.value, e.round = old.value, old.round
	}
	if like != nil {
		e.stored = tensor.Zeros(like.DType(), like.Shape()...)
	}
	s.entries[key] = e
	return e, again, nil
}

// find returns the entry of key, if there is one, and what is wrong with using these tensors on it.
func (s *Store) find(key string, tensors []*tensor.Tensor) (*entry, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[key]
	switch {
	case s.closed:
		return nil, ErrClosed
	case e == nil:
		return nil, fmt.Errorf("%w %q", ErrUnknownKey, key)
	}
	for _, t := range tensors {
		if t != nil && e.stored != nil && !t.Like(e.stored) {
			return e, fmt.Errorf("%w: key %q holds %v, not %v", collective.ErrMismatch, key, e.stored, t)
		}
	}
	return e, nil
}
