package modelstore

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Iterations lists the iterations kept after the calls so far, in order.
func (s *Store) Iterations(ctx context.Context) (kept []int, err error) {
	err = s.engine.Do(ctx, func(context.Context) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		kept = s.iterations()
		return nil
	}, vars.Overwrite(s.order))
	return kept, err
}

// iterations needs mu.
func (s *Store) iterations() (kept []int) {
	for _, one := range s.slots {
		if one.iteration != empty {
			kept = append(kept, one.iteration)
		}
	}
	slices.Sort(kept)
	return kept
}

// Read waits for the calls so far, and lends an iteration's model to read, which must not change or keep it.
// Training goes on meanwhile, until a Snapshot needs that model's memory: that one waits for read to return.
func (s *Store) Read(ctx context.Context, iteration int, read func(model map[string]*tensor.Tensor) error) error {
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

func (s *Store) pin(iteration int) (*slot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, err := s.findLocked(iteration)
	if err == nil {
		found.readers++
	}
	return found, err
}

func (s *Store) findLocked(iteration int) (*slot, error) {
	for _, one := range s.slots {
		if one.iteration == iteration && iteration != empty {
			return one, nil
		}
	}
	reason := ErrDropped
	if iteration > slices.MaxFunc(s.slots, byIteration).iteration {
		reason = ErrNotYet
	}
	return nil, fmt.Errorf("iteration %d: %w: the store has %v", iteration, reason, s.iterations())
}

func (s *Store) unpin(one *slot) {
	var free func()
	s.mu.Lock()
	if one.readers--; one.readers == 0 {
		free, one.free = one.free, nil
	}
	s.mu.Unlock()
	if free != nil {
		free()
	}
}
