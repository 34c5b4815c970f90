package modelstore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/ctxkey"
	"github.com/varflow/varflow/internal/dep"
	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/internal/sentinel"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

var (
	// ErrDropped is wrapped by the failure to get an iteration that is older than the newest, and not kept.
	ErrDropped = sentinel.New("modelstore.ErrDropped", "that iteration has been dropped")
	// ErrNotYet is wrapped by the failure to get an iteration that is newer than all.
	ErrNotYet = sentinel.New("modelstore.ErrNotYet", "that iteration has not been stored yet")
	// ErrRefused is wrapped by the failure to store an iteration that is kept already, or older than all in a full store.
	ErrRefused = sentinel.New("modelstore.ErrRefused", "that iteration cannot be stored")
)

// Config sets a store up. The zero value is a good default.
type Config struct {
	// Keep is the number of iterations kept. 0 means 3.
	Keep int
	// First is the iteration under which New stores the model as it is.
	First int
}

// Store keeps copies of one model, by iteration. Its methods are safe for concurrent use, and take effect in the order
// in which they are called.
type Store struct {
	engine  *engine.Engine
	model   map[string]*tensor.Tensor
	covered coverage  // of model
	order   *vars.Var // every op overwrites it, so that they run in order and no failure holds up the next

	mu    sync.Mutex
	slots []*slot
}

type slot struct {
	tensors   map[string]*tensor.Tensor
	iteration int // or empty
	readers   int
	// onLastReader is set while a Snapshot waits to reuse the slot. The last reader calls it as it leaves.
	onLastReader func()
}

const empty = -1

// New allocates all of the store's memory, and pushes an op that stores the model as iteration cfg.First.
// If it is recorded, each replay begins the store anew.
func New(ctx context.Context, e *engine.Engine, model map[string]*tensor.Tensor, cfg Config) (*Store, error) {
	if e == nil || cfg.Keep < 0 || cfg.First < 0 {
		return nil, fmt.Errorf("modelstore: New needs an engine, and settings that are not negative: %+v", cfg)
	}
	s := &Store{engine: e, model: maps.Clone(model), order: vars.New("model store")}
	for range cmp.Or(cfg.Keep, 3) {
		next := &slot{tensors: map[string]*tensor.Tensor{}, iteration: empty}
		for name, t := range model {
			if t == nil {
				return nil, fmt.Errorf("modelstore: the tensor %q is nil", name)
			}
			next.tensors[name] = tensor.Zeros(t.DType(), t.Shape()...)
		}
		s.slots = append(s.slots, next)
	}
	s.covered = coverageOf(model)
	ops.AtReplay(ctx, s.dropAll) // If ctx is recording, each replay starts anew. If not, the store is empty already.
	s.Snapshot(ctx, cfg.First)
	return s, nil
}

// dropAll pushes an op that leaves the store as empty as a new one.
func (s *Store) dropAll(ctx context.Context) {
	s.engine.Push(ctxkey.Uncancellable(ctx), ops.Op{Name: "empty model store", Run: func(context.Context) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, one := range s.slots {
			one.iteration = empty
		}
		return nil
	}}, vars.Overwrite(s.order))
}

// ModelBytes returns the size of one model.
func (s *Store) ModelBytes() (bytes int) {
	for _, t := range s.model {
		bytes += len(t.Buffer().Bytes())
	}
	return bytes
}

// Snapshot pushes an op that copies the model. A full store drops its lowest iteration, once nobody is reading that.
// If the op fails or is skipped, nothing is dropped.
//
// A skipped update leaves the weights good, so to store only a step that succeeded, name its results too, such as its
// gradients, as step.
func (s *Store) Snapshot(ctx context.Context, iteration int, step ...vars.Ref) {
	access := append(s.covered.read(), vars.Overwrite(s.order))
	for _, v := range step {
		access = append(access, vars.Read(v))
	}
	s.engine.Push(ctx, ops.Op{Name: fmt.Sprint("snapshot of iteration ", iteration), Async: func(_ context.Context, done callback.Done) {
		victim, busy, err := s.evict(iteration, done)
		if err != nil {
			done(err)
		} else if !busy {
			s.fill(victim, iteration, done)
		}
	}}, access...)
}

// evict empties the slot for an iteration. If that is being read, its last reader fills it.
func (s *Store) evict(iteration int, done callback.Done) (victim *slot, busy bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Of several empty slots, one that nobody is still reading will do without a wait.
	victim = slices.MinFunc(s.slots, func(a, b *slot) int { return cmp.Or(byIteration(a, b), cmp.Compare(a.readers, b.readers)) })
	if kept := s.iterationsLocked(); iteration < 0 || iteration < victim.iteration || slices.Contains(kept, iteration) {
		return nil, false, fmt.Errorf("%w: the store has %v", ErrRefused, kept)
	}
	victim.iteration = empty
	if victim.readers > 0 {
		victim.onLastReader = func() { s.fill(victim, iteration, done) }
	}
	return victim, victim.readers > 0, nil
}

func byIteration(a, b *slot) int { return cmp.Compare(a.iteration, b.iteration) }

func (s *Store) fill(victim *slot, iteration int, done callback.Done) {
	copyModel(victim.tensors, s.model)
	s.mu.Lock()
	victim.iteration = iteration
	s.mu.Unlock()
	done(nil)
}

func copyModel(dst, src map[string]*tensor.Tensor) {
	for name, t := range dst {
		copy(t.Buffer().Bytes(), src[name].Buffer().Bytes())
	}
}

// Restore pushes an op that overwrites the model with a stored one, and so heals it. If the iteration is not kept,
// the model's tensors fail with their data unchanged, and another Restore or Engine.Clear heals them.
//
// The later iterations stay. To train on from there, use [Store.Rewind].
func (s *Store) Restore(ctx context.Context, iteration int) {
	s.engine.Push(ctx, ops.Op{Name: fmt.Sprint("restore iteration ", iteration), Run: func(context.Context) error {
		return s.restore(iteration)
	}}, append(s.covered.overwrite(), vars.Overwrite(s.order))...)
}

// restore changes nothing if it fails.
func (s *Store) restore(iteration int) error {
	found, err := s.pin(iteration)
	if err != nil {
		return err
	}
	defer s.unpin(found)
	copyModel(s.model, found.tensors)
	return nil
}

// Rewind is [Store.Restore] that also drops the later iterations, so that their numbers can be stored again. If the
// iteration is not kept, nothing changes and the model does not fail, as with [Folder.Rewind]. [Store.Wait] has the error.
func (s *Store) Rewind(ctx context.Context, iteration int) {
	s.engine.Push(ctx, ops.Op{Name: fmt.Sprint("rewind to iteration ", iteration), Run: func(context.Context) error {
		if err := s.restore(iteration); err != nil {
			return dep.Refusal{Cause: err} // A plain error would fail the model's tensors.
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, one := range s.slots {
			if one.iteration > iteration {
				one.iteration = empty
			}
		}
		return nil
	}}, append(s.covered.replace(), vars.Overwrite(s.order))...)
}

// Reset pushes an op that makes the newest model iteration 0, and drops the others.
func (s *Store) Reset(ctx context.Context) {
	s.engine.Push(ctx, ops.Op{Name: "reset model store", Run: func(context.Context) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		newest := slices.MaxFunc(s.slots, byIteration)
		for _, other := range s.slots {
			if other != newest {
				other.iteration = empty
			}
		}
		newest.iteration = min(newest.iteration, 0)
		return nil
	}}, vars.Overwrite(s.order))
}

// Wait waits for the calls so far, and returns the error of the latest.
func (s *Store) Wait(ctx context.Context) error {
	if err := recording.Forbid(ctx, "Store.Wait"); err != nil {
		return err
	}
	return s.engine.Wait(ctx, s.order)
}
