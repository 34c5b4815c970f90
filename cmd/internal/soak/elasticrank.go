package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"path/filepath"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// member is one process of an elastic job. Its own choices are not seeded, since processes must differ in them.
type member struct {
	oracle    *training
	steps     int
	reporter  *reporter
	engine    *engine.Engine
	device    *rankDevice
	sgd       *optim.Optimizer
	parameter horovod.Parameter
	views     int
	checks    vars.Var // puts the checks in order, since they share the oracle
}

var errOrderedToLeave = errors.New("ordered to leave")

func (o *options) checkpointDir() string { return filepath.Join(o.dir, "checkpoints") }

func (o *options) runElasticRank(ctx context.Context, r *reporter, orders <-chan order) error {
	oracle, err1 := newTraining(o.seed)
	e, err2 := engine.New(engine.Config{Logger: warnings, StallWarning: stallWarning})
	d, err3 := openDevice()
	sgd, err4 := optim.NewSGD(optim.Config{LearningRate: 1})
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	m := &member{oracle: oracle, steps: o.steps, reporter: r, engine: e, device: d, sgd: sgd}
	m.parameter = horovod.Parameter{Name: weightsName, Value: d.zeros(oracle.rows, rand.IntN(2) == 0), Grad: d.zeros(oracle.rows, rand.IntN(2) == 0)}
	state, err := horovod.State(sgd, []horovod.Parameter{m.parameter})
	if err != nil {
		return err
	}

	untilLeaving, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	go func() {
		if <-orders == orderToLoseDevice && (m.parameter.Value.OnDevice() || m.parameter.Grad.OnDevice()) {
			r.countFault(memberLosesDevice)
			d.mock.Lose(errDevice)
		} else {
			leave(errOrderedToLeave)
		}
	}()
	err = elastic.Run(untilLeaving, e, elastic.Config{
		State: state, Rendezvous: filepath.Join(o.dir, "rendezvous"), MinRanks: minMembers, StepAttempts: -1, LeaveTimeout: o.patience,
		CheckpointDir: o.checkpointDir(), CheckpointEvery: 25,
		Group: collective.Config{PeerTimeout: shortPeerTimeout}, Session: horovod.Config{StallWarning: stallWarning},
	}, m.train)
	if errors.Is(err, errOrderedToLeave) || errors.Is(err, errDevice) || errors.Is(err, elastic.ErrFinished) {
		err = nil // The supervisor knows whether this process may exit.
	}
	_ = e.Close(ctx) // It repeats the planted failures.
	r.flush()
	return errors.Join(err, d.Close())
}

func (m *member) train(ctx context.Context, v *elastic.View) error {
	m.views++
	m.reporter.flush()
	id, err := horovod.BroadcastValue(ctx, v.Session(), "view", rand.Uint64(), 0)
	if err != nil {
		return err
	}
	cfg := horovod.OptimizerConfig{Commit: v.Commit}
	if m.oracle.compress {
		cfg.Options = []horovod.Option{horovod.Compress(tensor.BF16)}
	}
	optimizer, err := horovod.NewOptimizer(v.Session(), m.sgd, []horovod.Parameter{m.parameter}, cfg)
	if err != nil {
		return err
	}

	step := v.Step()
	backward := func(ctx context.Context) { m.pushBackward(ctx, v, step) }
	graph, err := m.engine.Record(ctx, func(ctx context.Context) error {
		ops.AtReplay(ctx, backward)
		optimizer.Step(ctx)
		return nil
	})
	for ; err == nil && step < m.steps; step++ {
		replays := rand.IntN(2) == 0
		if replays {
			graph.Replay(ctx)
		} else {
			backward(ctx)
			optimizer.Step(ctx)
		}
		m.pushCheck(ctx, optimizer.Outcome(), stepEvent{step, view{id, v.Step(), v.Size()}}, replays)
		if rand.IntN(3) > 0 { // Otherwise the next step is pushed ahead.
			if err = optimizer.Wait(ctx); errors.Is(err, elastic.ErrSkipped) {
				err = nil
			}
		}
	}
	return err
}

func (m *member) pushBackward(ctx context.Context, v *elastic.View, step int) {
	gradient := m.oracle.gradient(step, m.oracle.sampler.Share(step, v.Rank(), v.Size()))
	fails := m.oracle.isSabotaged(step) && v.Rank() == step%v.Size()
	m.engine.Push(ctx, ops.Op{Name: "backward", Run: func(context.Context) error {
		time.Sleep(rand.N(time.Millisecond)) // The ranks come to the vote at different times, as in real work.
		if fails {
			return errPlanted
		}
		return m.device.fill(m.parameter.Grad, gradient)
	}}, vars.Read(m.parameter.Value), vars.Overwrite(m.parameter.Grad))
}

// pushCheck compares a step's outcome with the oracle, and reports it. A wrong one ends the process at once, since the job
// would go on without a rank that merely returned an error.
func (m *member) pushCheck(ctx context.Context, outcome vars.Ref, e stepEvent, wasReplayed bool) {
	weights, hasRegrouped := m.parameter.Value, m.views > 1
	m.engine.Push(ctx, ops.Op{Name: fmt.Sprint("check step ", e.Step), Always: true, Run: func(ctx context.Context) error {
		switch err := ops.InputErr(ctx); {
		case err != nil && !errors.Is(err, elastic.ErrSkipped):
			return nil // The view has ended, and the checks of the next will show what has become of this step.
		case errors.Is(err, errPlanted) != m.oracle.isSabotaged(e.Step) || err != nil && !errors.Is(err, errPlanted):
			log.Fatalf("step %d: wrong outcome: %v, and sabotage is %t", e.Step, err, m.oracle.isSabotaged(e.Step))
		case err != nil:
			m.reporter.countCheck(elasticSteps, map[column]bool{failures: true})
		default:
			data, err := m.device.elements(weights)
			if err != nil {
				return err
			}
			if err := checkStretches(data, m.oracle.after(e.Step+1)); err != nil {
				log.Fatalf("step %d: %v", e.Step, err)
			}
			m.reporter.countCheck(elasticSteps, map[column]bool{values: true, onDevice: weights.OnDevice(), replayed: wasReplayed, withFaults: hasRegrouped})
		}
		m.reporter.report(event{Ended: &e})
		return nil
	}}, vars.Read(outcome), vars.Read(weights), vars.Overwrite(&m.checks))
}
