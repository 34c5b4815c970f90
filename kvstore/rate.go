package kvstore

import (
	"context"
	"fmt"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/tensor"
)

// SetLearningRate changes the rate of the servers' optimizer, for the pushes that this worker makes from now on.
// Snapshots then hold the rate.
func (s *Store) SetLearningRate(ctx context.Context, rate float64) error {
	_, err := s.command(ctx, "Store.SetLearningRate", "set rate", &protocol.SetRate{Rate: rate}, nil)
	return err
}

// fetchRate returns the servers' rate, or nil if none was set.
func (s *Store) fetchRate() (*tensor.Tensor, error) {
	asked := s.askAll(s.roles.servers, &protocol.GetRate{}, nil)
	if err := asked.await(); err != nil {
		return nil, err
	}
	for _, answer := range asked.answers {
		if len(answer) > 0 {
			rate := tensor.Zeros(tensor.F64)
			copy(rate.Buffer().Bytes(), answer)
			return rate, nil
		}
	}
	return nil, nil
}

// restoreRate gives the servers the rate that was saved. If there is none, or 0, they keep theirs. So do those
// whose updater has none.
func (s *Store) restoreRate(ctx context.Context, from archive) error {
	stored, ok := from.layout(stepper.RateName)
	if !ok {
		return nil
	}
	if stored.DType != tensor.F64 || stored.Len() != 1 {
		return fmt.Errorf("%w: the saved rate is %v: want one float64", collective.ErrMismatch, stored)
	}
	rate := make([]float64, 1)
	if err := from.read(stepper.RateName, 0, tensor.BufferOf(rate)); err != nil || rate[0] == 0 {
		return err
	}
	_, err := s.command(ctx, "Store.Restore", "set rate", &protocol.SetRate{Rate: rate[0], Optional: true}, nil)
	return err
}
