package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/tensor"
)

// stackConfig is the same on all ranks, apart from its reporter.
type stackConfig struct {
	seed     uint64
	dir      string // takes the checkpoints
	reporter *reporter
	// A fragile stack may lose its group or a device at any moment, after which anything may fail. So its program keeps no
	// state that outlives a failure, and a value that is not failed must still be right.
	fragile bool
	// hasFaults is true of a fragile stack, and of one whose faults must change nothing.
	hasFaults bool
}

// stack is one rank's engine, device, session, store and folder, and the tensors on which they work.
type stack struct {
	stackConfig
	rank, size int
	engine     *engine.Engine
	device     *rankDevice
	session    *horovod.Session
	folder     *modelstore.Folder
	store      *kvstore.Store
	storeSetup storeSetup

	// Only the goroutine that pushes uses these.
	random     *rand.Rand // draws alike on all ranks
	families   []*family
	steps      int
	recordings [3]*recording
	replaying  bool       // says that the steps now being predicted are replayed on this rank
	iteration  int        // is that of the latest save, by the folder or by the store
	savedKeys  []keyState // has, by family, what the store's latest checkpoint holds

	breakdown atomic.Pointer[error] // the first failure that was not planted
	violation atomic.Pointer[error]
}

const (
	stepsPerBatch = 100
	sidePool      = "side"
	// stallWarning has the library say who waits for whom, before a hang ends the process.
	stallWarning = 10 * time.Second
)

// The sizes are of a tensor that travels with its header, one that is fused, one that travels alone, and a key that is
// split over the servers.
const tinyRows, fusedRows, loneRows, splitRows = 1, 39 * patternRows, 1025 * patternRows, 25_643 * patternRows

// warnings leaves out the errors, which are the planted panics.
var warnings = zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig()), os.Stderr,
	zap.LevelEnablerFunc(func(l zapcore.Level) bool { return l == zap.WarnLevel })))

func openStack(ctx context.Context, g *collective.Group, cfg stackConfig) (_ *stack, err error) {
	random := rand.New(rand.NewPCG(cfg.seed, 2))
	s := &stack{stackConfig: cfg, rank: g.Rank(), size: g.Size(), random: random}
	s.engine, err = engine.New(engine.Config{
		Workers: pick(random, 1, 2, 8), MaxPending: pick(random, 0, 0, 24), Schedule: pick(random, engine.Parallel, engine.Parallel, engine.Shuffle),
		Seed: cfg.seed, Pools: map[string]engine.Pool{sidePool: {LockThread: true}}, Logger: warnings, StallWarning: stallWarning,
		DetectAnomalies: random.IntN(5) == 0, // The program has none, so this must change nothing.
	})
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			// The other ranks may be waiting for this one, and would hold a gentler close up.
			err = errors.Join(err, g.CloseWithError(err), s.close(ctx))
		}
	}()
	if s.device, err = openDevice(); err != nil {
		return nil, err
	}
	if s.session, err = horovod.New(ctx, s.engine, g, horovod.Config{StallWarning: stallWarning, FusionThreshold: pick(random, 0, -1, 8<<10)}); err != nil {
		return nil, err
	}
	folderConfig := modelstore.FolderConfig{Group: g, Keep: keptCheckpoints, MemoryCopies: pick(random, 1, 2), Sharded: []string{shardedName}}
	if s.folder, err = modelstore.NewFolder(ctx, s.engine, s.folderDir(), folderConfig); err != nil {
		return nil, err
	}
	s.storeSetup = newStoreSetup(random, cfg.fragile)
	if s.store, err = kvstore.New(ctx, s.engine, s.storeSetup.config(g, s.storeDir())); err != nil {
		return nil, err
	}
	s.addFamilies(ctx)
	return s, nil
}

func (c stackConfig) folderDir() string { return filepath.Join(c.dir, "folder") }

func (c stackConfig) storeDir() string { return filepath.Join(c.dir, "store") }

func (s *stack) addFamilies(ctx context.Context) {
	// Each rank has its own share of tensors on its device, which may be none or all.
	mine := rand.New(rand.NewPCG(s.seed, uint64(100+s.rank)))
	share := pick(mine, 0, 0.5, 0.5, 1)
	newTensor := func(rows int) *tensor.Tensor { return s.device.zeros(rows, mine.Float64() < share) }

	longest := loneRows
	if s.random.IntN(12) == 0 {
		longest = splitRows
	}
	for _, rows := range []int{tinyRows, fusedRows, longest} {
		f := newFamily(rows, s.size, newTensor)
		s.families = append(s.families, f)
		if s.store.IsWorker() {
			s.store.Init(ctx, f.key, f.tensors[0])
		}
	}
}

// runBatch pushes random steps and waits for them. It returns the first thing that was not as the oracle says.
func (s *stack) runBatch(ctx context.Context) error {
	scoped, scope := s.engine.Scope(ctx)
	for range stepsPerBatch {
		s.step(scoped)
	}
	_ = scope.Wait(ctx) // the checks among the steps have judged the failures
	return s.firstViolation()
}

func (s *stack) close(ctx context.Context) error {
	var errs []error
	// The store goes after these two, since it waits for the other ranks, and they may be waiting in either.
	if s.session != nil {
		errs = append(errs, s.session.Close(ctx))
	}
	if s.folder != nil {
		if err := s.folder.Close(ctx); !errors.Is(err, errPlanted) { // It repeats the error of the latest save.
			errs = append(errs, err)
		}
	}
	if s.store != nil {
		errs = append(errs, s.store.Close(ctx))
	}
	_ = s.engine.Close(ctx) // it repeats the planted failures that a scope only counted
	if s.device != nil {
		errs = append(errs, s.device.Close())
	}
	return errors.Join(slices.DeleteFunc(errs, func(err error) bool { return s.fragile && isBreakdown(err) })...)
}
