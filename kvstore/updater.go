package kvstore

import (
	"context"

	"github.com/varflow/varflow/tensor"
)

// Updater applies a round's sum to the stored value. The optimizers of package optim are updaters.
//
// Calls for one key come one at a time, and calls for different keys may be concurrent. Both tensors belong to the
// store, and are lent for the call: the updater may change them, and must not keep them. An updater that fails may have
// stopped midway, so it fails the key until the next Init.
//
// A key that is split over the servers comes to each as a vector of its share.
//
// If the updater has the methods of optim.Optimizer, the store uses them: Reset when a key gets a second Init, State for
// [Store.Snapshot] and [Store.Restore], and SetLearningRate.
type Updater interface {
	Update(ctx context.Context, key string, sum, stored *tensor.Tensor) error
}

// UpdaterFunc makes a function an [Updater].
type UpdaterFunc func(ctx context.Context, key string, sum, stored *tensor.Tensor) error

// Update calls f.
func (f UpdaterFunc) Update(ctx context.Context, key string, sum, stored *tensor.Tensor) error {
	return f(ctx, key, sum, stored)
}

type resetter interface{ Reset(key string) }
