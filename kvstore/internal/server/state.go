package server

import (
	"fmt"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/rounds"
	"github.com/varflow/varflow/kvstore/internal/saved"
	"github.com/varflow/varflow/tensor"
)

// stateful is an updater whose state can be saved, as the optimizers' can. Each tensor of a key's state is a scalar, or
// has one element for each weight.
type stateful interface {
	State(key string, weights *tensor.Tensor) ([]*tensor.Tensor, error)
}

// liveState is one tensor of the updater's state for a share.
type liveState struct {
	kind saved.Kind
	data tensor.Buffer
}

// state returns the updater's own memory. The caller has the key.
func (t target) state() ([]liveState, error) {
	u, ok := t.server.cfg.Updater.(stateful)
	if t.failure != nil || !ok || !t.layout.DType.IsFloat() {
		return nil, t.failure
	}
	tensors, err := u.State(t.key, t.stored)
	if err != nil {
		return nil, err
	}
	optimizer, isOurs := u.(stepper.Holder)
	keepsRemainder := isOurs && stepper.Of(optimizer).KeepsRemainder(t.layout.DType)
	state := make([]liveState, len(tensors))
	for i, live := range tensors {
		state[i].kind, err = saved.KindOf(layout.Of(live), keepsRemainder && i == len(tensors)-1, t.share.Len())
		if err != nil {
			return nil, fmt.Errorf("key %q: %w", t.key, err)
		}
		state[i].data = live.Buffer()
	}
	return state, nil
}

// stateSource is one saved tensor of the state of a share.
type stateSource struct {
	kind  saved.Kind
	dtype tensor.DType
	bytes int
	read  func(into tensor.Buffer) error
}

// setState overwrites the state that the updater has just begun anew.
func (t target) setState(sources []stateSource) error {
	state, err := t.state()
	if err != nil {
		return err
	}
	_, isOurs := t.server.cfg.Updater.(stepper.Holder)
	keepsRemainder := len(state) > 0 && state[len(state)-1].kind == saved.Remainder
	hasRemainder := len(sources) > 0 && sources[len(sources)-1].kind == saved.Remainder
	switch {
	case keepsRemainder && !hasRemainder: // The rounding of weights that had no masters has dropped nothing yet.
		state = state[:len(state)-1]
	case isOurs && !keepsRemainder && hasRemainder:
		sources = sources[:len(sources)-1]
	}

	fits := func(s stateSource, live liveState) bool {
		return s.dtype == live.data.DType() && s.bytes == len(live.data.Bytes())
	}
	if len(state) == 0 && len(sources) > 0 {
		return fmt.Errorf("%w: an updater's state was saved, and this store has no updater with state", collective.ErrMismatch)
	}
	if !slices.EqualFunc(sources, state, fits) {
		var layouts []layout.Layout
		for _, live := range state {
			layouts = append(layouts, layout.Layout{DType: live.data.DType(), Shape: live.kind.Shape(t.layout.Shape)})
		}
		return fmt.Errorf("%w: the saved state does not fit this updater's, which is %v", collective.ErrMismatch, layouts)
	}
	for i, source := range sources {
		if err := source.read(state[i].data); err != nil {
			return err
		}
	}
	return nil
}

// getStateWork answers with a copy of the state.
type getStateWork struct {
	noSteps
	target
}

func (t target) planGetState() (work, rounds.Cost, error) {
	const usualBytesPerWeight = 8 // Only the updater knows, and it cannot be asked under the lock.
	return &getStateWork{target: t}, costOf(usualBytesPerWeight*t.share.Len(), false), nil
}

func (w *getStateWork) answer() (encoded []byte, err error) {
	state, err := w.state()
	if len(state) > 0 && !w.isAsPulled.Load() {
		return nil, fmt.Errorf("key %q has changed between the reading of its value and of its state: no worker may push during a Snapshot", w.key)
	}
	const headerBytes = 16
	size := 0
	for _, live := range state {
		size += headerBytes + len(live.data.Bytes())
	}
	encoded = make([]byte, 0, size)
	for _, live := range state {
		encoded = saved.AppendState(encoded, saved.State{Kind: live.kind, DType: live.data.DType(), Data: live.data.Bytes()})
	}
	return encoded, err
}

// setStateWork takes such a copy.
type setStateWork struct {
	noSteps
	target
	body wholeBody
}

func (t target) planSetState(first request) (work, rounds.Cost, error) {
	return &setStateWork{target: t, body: wholeBody{request: first}}, costOf(first.Size, !first.AtHand()), nil
}

func (w *setStateWork) gather() ([]fetch, error) { return w.body.gather() }

func (w *setStateWork) apply() error {
	states, err := saved.ParseStates(w.body.bytes())
	if err == nil && len(states) > 0 { // With none, the state stays as the Init has left it.
		sources := make([]stateSource, len(states))
		for i, s := range states {
			sources[i] = stateSource{s.Kind, s.DType, len(s.Data), func(into tensor.Buffer) error {
				copy(into.Bytes(), s.Data)
				return nil
			}}
		}
		err = w.setState(sources)
	}
	if err != nil {
		return fmt.Errorf("key %q: %w", w.key, err)
	}
	return nil
}
