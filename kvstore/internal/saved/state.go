package saved

import (
	"fmt"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/tensor"
)

// Kind is the role of one tensor of an updater's state.
type Kind uint8

const (
	// PerWeight has one element for each weight, and so is divided over the servers as the weights are.
	PerWeight Kind = iota
	// Scalar is the same for all shares.
	Scalar
	// Remainder is what MasterWeights keeps. It is divided as PerWeight is, and always comes last.
	Remainder
)

// KindOf returns the role of a tensor of the state of so many weights, or an error if it cannot be such state.
func KindOf(state layout.Layout, isRemainder bool, weights int) (Kind, error) {
	switch {
	case len(state.Shape) == 0 && !isRemainder:
		return Scalar, nil
	case state.Len() != weights:
		return 0, fmt.Errorf("%w: it has %d elements, and its state is %v", collective.ErrMismatch, weights, state)
	case isRemainder:
		return Remainder, nil
	}
	return PerWeight, nil
}

// Name returns the name of the i-th tensor of the state for the value with some name.
func (k Kind) Name(name string, i int) string {
	if k == Remainder {
		return stepper.RemainderName(name)
	}
	return stepper.StateName(name, i)
}

// Span returns the elements of such a tensor that belong to a share.
func (k Kind) Span(share layout.Span) layout.Span {
	if k == Scalar {
		return layout.Span{To: 1}
	}
	return share
}

// Shape returns the shape of all of such a tensor, given that of the weights.
func (k Kind) Shape(weights []int) []int {
	if k == Scalar {
		return nil
	}
	return weights
}

// State is one tensor of the state of one share.
type State struct {
	Kind  Kind
	DType tensor.DType
	Data  []byte
}

// AppendState appends the bytes in which s travels.
func AppendState(b []byte, s State) []byte {
	return wire.AppendBytes(wire.AppendInt(wire.AppendInt(b, int(s.Kind)), int(s.DType)), s.Data)
}

// ParseStates reads what calls of AppendState have written. The results share the memory of b.
func ParseStates(b []byte) (states []State, err error) {
	r := wire.NewReader(b)
	for r.More() {
		states = append(states, State{Kind(r.Int(0, int(Remainder))), r.DType(), r.Bytes()})
	}
	return states, r.Close()
}
