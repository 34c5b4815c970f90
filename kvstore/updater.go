package kvstore

import (
	"context"

	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
)

// Updater applies a round's sum to the stored value. The optimizers of package optim are updaters.
//
// Calls for one key come one at a time, and calls for different keys may be concurrent. Both tensors belong to the
// store, and are lent for the call: the updater may change them, and must not keep them. An updater that fails may have
// stopped midway, so it fails the key until the next Init. Only a few calls run at once, so one must not wait for another.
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

// RowUpdater is an [Updater] that can do with only the rows that were pushed. A round in which every worker calls
// [Store.PushRows] then costs what those rows do, whatever the size of the key.
//
// An *optim.Optimizer that is the Updater takes rows if its Config has Lazy, or if it is plain SGD. A type that embeds one
// is given the whole value, unless it has a TakesRows of its own. Without that, [New] refuses one that is Lazy.
type RowUpdater interface {
	Updater
	// TakesRows is asked at each Init, and tells whether UpdateRows may stand in for Update on this key.
	// It is not asked, and Update is used, if a server's share is not whole rows. That can happen to a split key with fewer
	// than 8 rows for each server.
	TakesRows(key string) bool
	// UpdateRows applies the i-th row of sum to row rows[i] of stored. The rows ascend, and may be none. If the key is
	// split, stored is a vector of the server's rows, and they count from the first of those.
	UpdateRows(ctx context.Context, key string, rows []int, sum, stored *tensor.Tensor) error
}

// hidesLazy tells whether an updater embeds an optimizer whose Lazy would have no effect.
func hidesLazy(u Updater) bool {
	switch u := u.(type) {
	case *optim.Optimizer, RowUpdater:
		return false
	case stepper.Holder:
		return stepper.Of(u).Lazy
	}
	return false
}
