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
	"github.com/varflow/varflow/internal/base/sentinel"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/internal/sched/recording"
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
// in which they are called. The copies are in host memory wherever the model is, so they outlast the loss of a device.
type Store struct {
	engine  *engine.Engine
	model   map[string]*tensor.Tensor
	covered coverage  // of model
	order   *vars.Var // every op overwrites it, so that they run in order and no failure holds up the next

	onDevice staging.DeviceTensors // of model
	// downloads has room for those. A copy from a device may fail halfway, so it goes here, and is swapped into a slot when
	// it is whole. A copy on the host cannot fail, and goes straight to the slot. order guards it.
	downloads []*tensor.Tensor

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
	s.covered, s.onDevice = coverageOf(model), staging.DeviceTensorsOf(model)
	for _, live := range s.onDevice {
		s.downloads = append(s.downloads, tensor.Zeros(live.Tensor.DType(), live.Tensor.Shape()...))
	}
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
		bytes += staging.Size(t.Buffer())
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
	s.engine.Push(ctx, ops.Op{Name: fmt.Sprint("snapshot of iteration ", iteration), Async: func(ctx context.Context, done callback.Done) {
		if err := s.download(ctx); err != nil {
			done(err)
			return
		}
		victim, busy, err := s.evict(iteration, done)
		if err != nil {
			done(err)
		} else if !busy {
			s.fill(victim, iteration, done)
		}
	}}, access...)
}

// download copies the model's device tensors into downloads.
func (s *Store) download(ctx context.Context) error {
	if err := s.onDevice.Prepare(); err != nil {
		return err
	}
	var copies staging.Batch
	for i, live := range s.onDevice {
		copies.Copy(s.downloads[i].Buffer(), live.Tensor.Buffer())
	}
	return copies.Flush(ctx)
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

// fill comes after download.
func (s *Store) fill(victim *slot, iteration int, done callback.Done) {
	for i, live := range s.onDevice {
		victim.tensors[live.Name], s.downloads[i] = s.downloads[i], victim.tensors[live.Name]
	}
	for name, live := range s.model {
		if !live.OnDevice() {
			copy(victim.tensors[name].Buffer().Bytes(), live.Buffer().Bytes())
		}
	}
	s.mu.Lock()
	victim.iteration = iteration
	s.mu.Unlock()
	done(nil)
}

// Restore pushes an op that overwrites the model with a stored one, and so heals it. If the iteration is not kept,
// the model's tensors fail with their data unchanged, and another Restore or Engine.Clear heals them.
//
// The later iterations stay. To train on from there, use [Store.Rewind].
func (s *Store) Restore(ctx context.Context, iteration int) {
	s.engine.Push(ctx, ops.Op{Name: fmt.Sprint("restore iteration ", iteration), Run: func(ctx context.Context) error {
		_, err := s.restore(ctx, iteration)
		return err
	}}, append(s.covered.overwrite(), vars.Overwrite(s.order))...)
}

// restore tells whether it has begun to overwrite the model. Only a device can fail after that.
func (s *Store) restore(ctx context.Context, iteration int) (begun bool, err error) {
	found, err := s.pin(iteration)
	if err != nil {
		return false, err
	}
	defer s.unpin(found)
	if err := s.onDevice.Prepare(); err != nil {
		return false, err
	}
	// Tied weights overlap, but are given the same bytes, so the order of the copies does not matter.
	var copies staging.Batch
	for name, live := range s.model {
		copies.Copy(live.Buffer(), found.tensors[name].Buffer())
	}
	return true, copies.Flush(ctx)
}

// Rewind is [Store.Restore] that also drops the later iterations, so that their numbers can be stored again. If the
// iteration is not kept, nothing changes and the model does not fail, as with [Folder.Rewind]. [Store.Wait] has the error.
// If a device faults during the copy, the model fails, and no iteration is dropped.
func (s *Store) Rewind(ctx context.Context, iteration int) {
	s.engine.Push(ctx, ops.Op{Name: fmt.Sprint("rewind to iteration ", iteration), Run: func(ctx context.Context) error {
		switch begun, err := s.restore(ctx, iteration); {
		case !begun:
			return dep.Refusal{Cause: err} // A plain error would fail the model's tensors.
		case err != nil:
			return err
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
