package modelstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/vars"
)

// FolderConfig sets a [Folder] up. The zero value is for one rank, and removes no checkpoint.
type FolderConfig struct {
	// Keep is the number of whole checkpoints that a save leaves, as in [Save]. 0 means all.
	Keep int
	// MemoryCopies is the number of saves that may hold a copy of their tensors at once. One more waits for the earliest
	// to end, and holds its tensors meanwhile. 0 means 2. A copy takes memory only once it has been needed.
	MemoryCopies int

	// Group, if set, has ranks that share the folder. They all make the same calls in the same order, and get the same
	// outcomes. They must agree in Keep and Sharded.
	Group *collective.Group
	// Sharded names the tensors of which each rank holds some rows, of any number, in rank order. An optimizer's
	// state for them, as horovod.State names it, is sharded too. Rank 0 saves the other tensors.
	Sharded []string
	// StallTimeout is how long the ranks wait for one that does not make a call, or does not finish its part of it.
	// Then that call and all later ones fail. 0 means 30 minutes, and a negative value never.
	StallTimeout time.Duration
}

const defaultStallTimeout = 30 * time.Minute

// Folder saves checkpoints into a folder, and loads them, as ops. Its methods are safe for concurrent use. The calls end
// in the order in which they were made, and one that fails does not hold up the next.
type Folder struct {
	opQueue
	engine *engine.Engine
	keep   int
	copies *copyPool

	latestSave atomic.Pointer[Saved]
}

// NewFolder returns the Folder for dir, which the first save makes if need be. With a Group, all ranks call it, and it
// waits for them. The Folder does not use that group afterwards, but ends if it is closed or aborted.
func NewFolder(ctx context.Context, e *engine.Engine, dir string, cfg FolderConfig) (*Folder, error) {
	if err := recording.Forbid(ctx, "modelstore.NewFolder"); err != nil {
		return nil, err
	}
	var invalid error
	if e == nil || dir == "" || cfg.Keep < 0 || cfg.MemoryCopies < 0 {
		invalid = fmt.Errorf("it needs an engine, a folder, and settings that are not negative: the folder is %q, Keep %d and MemoryCopies %d",
			dir, cfg.Keep, cfg.MemoryCopies)
	}
	sharded := shardedNames{}
	for _, name := range cfg.Sharded {
		sharded[name] = true
	}
	r, err := newRanks(ctx, cfg)
	if err == nil {
		err = r.agree(fmt.Sprintf("NewFolder with Keep %d and Sharded %q", cfg.Keep, slices.Sorted(maps.Keys(sharded))), invalid)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("modelstore: NewFolder: %w", err), r.leave(err))
	}
	return &Folder{
		opQueue: opQueue{sharedFolder: sharedFolder{dir, r}, pusher: e, sharded: sharded, order: vars.New("checkpoints in " + dir)},
		engine:  e, keep: cfg.Keep, copies: newCopyPool(cmp.Or(cfg.MemoryCopies, 2)),
	}, nil
}

func newRanks(ctx context.Context, cfg FolderConfig) (ranks, error) {
	if cfg.Group == nil || cfg.Group.Size() == 1 {
		return ranks{}, nil
	}
	private, err := cfg.Group.Duplicate(ctx)
	return ranks{private, cmp.Or(cfg.StallTimeout, defaultStallTimeout)}, err
}

// Wait waits for the calls so far, and returns the error of the latest save, so nil means that it is on the disk. The
// errors of other calls are left to their results, and to the engine's WaitAll.
func (f *Folder) Wait(ctx context.Context) error {
	if err := recording.Forbid(ctx, "Folder.Wait"); err != nil {
		return err
	}
	latest := f.latestSave.Load()
	err := f.engine.Do(ctx, doNothing, vars.Overwrite(f.order))
	if errors.Is(err, engine.ErrClosed) { // Engine.Close has waited for the calls already
		err = nil
	}
	if err != nil || latest == nil {
		return err
	}
	return f.engine.Wait(ctx, latest)
}

// Close is [Folder.Wait] that also frees the copies. Later calls fail, and so do those of the other ranks. The Group of its
// config stays open. If ctx ends first, the pending saves go on, and it closes after them. A program that closes its engine
// and then its group need not call it.
func (f *Folder) Close(ctx context.Context) error {
	if err := recording.Forbid(ctx, "Folder.Close"); err != nil {
		return err
	}
	f.pushMu.Lock()
	wasClosed := f.isClosed.Swap(true)
	f.pushMu.Unlock()
	if !wasClosed {
		f.whenIdle(func() {
			f.copies.free()
			_ = f.ranks.leave(errClosed) // All calls have their outcomes by now, so a failure here loses nothing.
		})
	}
	return f.Wait(ctx)
}
