package modelstore

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Iterations lists the iterations kept after the calls so far, in order.
func (s *Store) Iterations(ctx context.Context) (kept []int, err error) {
	if err := recording.Forbid(ctx, "Store.Iterations"); err != nil {
		return nil, err
	}
	err = s.engine.Do(ctx, func(context.Context) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		kept = s.iterationsLocked()
		return nil
	}, vars.Overwrite(s.order))
	return kept, err
}

func (s *Store) iterationsLocked() (kept []int) {
	for _, one := range s.slots {
		if one.iteration != empty {
			kept = append(kept, one.iteration)
		}
	}
	slices.Sort(kept)
	return kept
}

// Read waits for the calls so far, and lends an iteration's model to read, which must not change or keep it. That
// copy is on the host.
//
// Training goes on meanwhile, until a Snapshot needs that model's memory: that one waits for read to return.
func (s *Store) Read(ctx context.Context, iteration int, read func(model map[string]*tensor.Tensor) error) error {
	if err := recording.Forbid(ctx, "Store.Read"); err != nil {
		return err
	}
	var found *slot
	err := s.engine.Do(ctx, func(context.Context) (err error) {
		found, err = s.pin(iteration)
		return err
	}, vars.Overwrite(s.order))
	if err != nil {
		return err
	}
	defer s.unpin(found)
	return read(maps.Clone(found.tensors))
}

// pin finds an iteration's slot, and keeps its memory from being reused until unpin.
func (s *Store) pin(iteration int) (*slot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, one := range s.slots {
		if one.iteration == iteration && iteration != empty {
			one.readers++
			return one, nil
		}
	}
	reason := ErrDropped
	if iteration > slices.MaxFunc(s.slots, byIteration).iteration {
		reason = ErrNotYet
	}
	return nil, fmt.Errorf("iteration %d: %w: the store has %v", iteration, reason, s.iterationsLocked())
}

func (s *Store) unpin(one *slot) {
	var onLastReader func()
	s.mu.Lock()
	one.readers--
	if one.readers == 0 {
		onLastReader, one.onLastReader = one.onLastReader, nil
	}
	s.mu.Unlock()
	if onLastReader != nil {
		onLastReader()
	}
}
