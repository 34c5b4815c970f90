package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore"
)

// stack is one rank's engine, session and store, and the tensors on which they work.
type stack struct {
	engine  *engine.Engine
	session *horovod.Session
	store   *kvstore.Store
	mode    kvstore.Mode
	rank    int

	// A fragile stack may lose its group at any moment, after which anything may fail. So its program keeps no state
	// that outlives a failure, and a value that is not failed must still be right.
	fragile   bool
	random    *rand.Rand // draws alike on all ranks
	families  []*family
	checks    uint64
	breakdown atomic.Pointer[error] // the first failure that was not planted
	violation atomic.Pointer[error]
}

const (
	stepsPerBatch = 150
	sidePool      = "side"
	// stallWarning has the library say who waits for whom, before a hang ends the process.
	stallWarning = 10 * time.Second
)

// warnings leaves out the errors, which are the planted panics.
var warnings = zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig()), os.Stderr,
	zap.LevelEnablerFunc(func(l zapcore.Level) bool { return l == zap.WarnLevel })))

func openStack(ctx context.Context, g *collective.Group, seed uint64, fragile bool) (_ *stack, err error) {
	random := rand.New(rand.NewPCG(seed, 2))
	s := &stack{rank: g.Rank(), fragile: fragile, random: random, mode: pick(random, kvstore.Sync, kvstore.AllReduce, kvstore.Async)}
	if fragile && s.mode == kvstore.Async {
		s.mode = kvstore.Sync
	}
	s.engine, err = engine.New(engine.Config{
		Workers: pick(random, 1, 2, 8), MaxPending: pick(random, 0, 0, 24), Schedule: pick(random, engine.Parallel, engine.Parallel, engine.Shuffle),
		Seed: seed, Pools: map[string]engine.Pool{sidePool: {LockThread: true}}, Logger: warnings, StallWarning: stallWarning,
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
	if s.session, err = horovod.New(ctx, s.engine, g, horovod.Config{StallWarning: stallWarning, FusionThreshold: pick(random, 0, -1, 8<<10)}); err != nil {
		return nil, err
	}
	cfg := kvstore.Config{StallWarning: stallWarning, Group: g, Mode: s.mode, Updater: kvstore.UpdaterFunc(s.update)}
	if s.mode != kvstore.AllReduce {
		cfg.Servers = pick(random, 0, 0, 1)
	}
	if s.store, err = kvstore.New(ctx, s.engine, cfg); err != nil {
		return nil, err
	}
	// One element, a fused tensor, one that travels alone, and now and then a key that is split over the servers.
	for _, n := range []int{1, 1500, pick(random, 40_000, 40_000, 40_000, 40_000, 40_000, 40_000, 40_000, 1_000_003)} {
		f := newFamily(n, g.Size())
		if s.families = append(s.families, f); s.store.IsWorker() {
			s.store.Init(ctx, f.key, f.tensors[0])
		}
	}
	return s, nil
}

// runBatch pushes random steps and waits for them. It returns the first thing that was not as the oracle says.
func (s *stack) runBatch(ctx context.Context) error {
	scoped, scope := s.engine.Scope(ctx)
	for range stepsPerBatch {
		s.step(scoped)
	}
	_ = scope.Wait(ctx) // the checks among the steps have judged the failures
	if violation := s.violation.Load(); violation != nil {
		return *violation
	}
	return nil
}

func (s *stack) close(ctx context.Context) error {
	var errs []error
	// The session goes first, since the store waits for the other ranks, and they may be waiting in the session.
	if s.session != nil {
		errs = append(errs, s.session.Close(ctx))
	}
	if s.store != nil {
		errs = append(errs, s.store.Close(ctx))
	}
	_ = s.engine.Close(ctx) // it repeats the planted failures that a scope only counted
	return errors.Join(slices.DeleteFunc(errs, func(err error) bool { return s.fragile && isBreakdown(err) })...)
}
