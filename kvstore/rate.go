package kvstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/stepper"
	"github.com/varflow/varflow/tensor"
)

// SetLearningRate changes the rate of the servers' optimizer, for the pushes that this worker makes from now on.
// Snapshots then hold the rate.
func (s *Store) SetLearningRate(ctx context.Context, rate float64) error {
	return s.builtIn(ctx, "Store.SetLearningRate", "set rate", builtIn{Rate: formatRate(rate)})
}

// formatRate writes a rate as text, since JSON has no number for a wrong one such as NaN.
func formatRate(rate float64) string { return strconv.FormatFloat(rate, 'g', -1, 64) }

// saveRate adds the servers' rate to a snapshot, if one was set.
func (s *Store) saveRate(ctx context.Context, snapshot map[string]*tensor.Tensor) error {
	answers, err := s.command(ctx, kindBuiltIn, "get rate", []byte("{}"))
	if err != nil {
		return err
	}
	for _, answer := range answers {
		if len(answer) > 0 {
			rate, err := strconv.ParseFloat(string(answer), 64)
			snapshot[stepper.RateName] = tensor.Wrap([]float64{rate}).Reshape()
			return err
		}
	}
	return nil
}

// restoreRate gives the servers the rate of a snapshot. If that has none, or 0, they keep theirs.
func (s *Store) restoreRate(ctx context.Context, snapshot map[string]*tensor.Tensor) error {
	saved := snapshot[stepper.RateName]
	switch {
	case saved == nil:
		return nil
	case saved.DType() != tensor.F64 || saved.Len() != 1:
		return fmt.Errorf("%w: the saved rate is %v: want one float64", collective.ErrMismatch, saved)
	case tensor.Data[float64](saved)[0] == 0:
		return nil
	}
	return s.SetLearningRate(ctx, tensor.Data[float64](saved)[0])
}

func (s *server) setRate(text string) error {
	updater, ok := s.cfg.Updater.(interface{ SetLearningRate(float64) error })
	if !ok {
		return errors.New("the updater has no learning rate")
	}
	rate, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return err
	}
	s.rateMu.Lock()
	defer s.rateMu.Unlock()
	if err := updater.SetLearningRate(rate); err != nil {
		return err
	}
	s.rate = text
	return nil
}

// rateText returns the rate that was set, or nothing. An optimizer of package optim is asked, since it may have been
// given a rate without the store.
func (s *server) rateText() []byte {
	if optimizer, ok := s.cfg.Updater.(stepper.Holder); ok {
		if rate, set := stepper.Of(optimizer).Rate.Current(); set {
			return []byte(formatRate(rate))
		}
	}
	s.rateMu.Lock()
	defer s.rateMu.Unlock()
	return []byte(s.rate)
}
