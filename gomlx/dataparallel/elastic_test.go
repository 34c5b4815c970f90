package dataparallel_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gomlx/gomlx/pkg/core/tensors"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/gomlx/dataparallel"
	"github.com/varflow/varflow/testutil"
)

// dieAt is the variable that makes the test binary a process of a job. It has the step at which that kills itself.
const dieAt = "DATAPARALLEL_TEST_DIE_AT"

const jobSteps, badStep = 8, 4

func TestMain(m *testing.M) {
	if step, ok := os.LookupEnv(dieAt); !ok {
		os.Exit(m.Run())
	} else if err := runProcess(context.Background(), must(strconv.Atoi(step))); err != nil {
		log.Fatal(err)
	}
}

func runProcess(ctx context.Context, lastStep int) error {
	e, cfg := must(engine.New(engine.Config{})), config(0, stateful)
	replica := must(dataparallel.NewReplica(e, cfg, share(0, 0, 1)))
	job := elastic.Config{State: replica.State(), MinRanks: 2, MaxRanks: 2}
	err := elastic.Run(ctx, e, job, func(ctx context.Context, v *elastic.View) error {
		trainer, err := replica.ElasticTrainer(ctx, v)
		for step := v.Step(); step < jobSteps && err == nil; step++ {
			dataset := share(step, v.Rank(), 5, 3)
			switch {
			case step == lastStep:
				dataset = kill
			case step == badStep && v.Rank() == 1:
				dataset = failing(errors.New("the disk is gone"))
			}
			_, err = trainer.Step(ctx, dataset)
			if blamed, ok := errors.AsType[*collective.RankError](err); ok && errors.Is(err, elastic.ErrSkipped) {
				fmt.Printf("step %d is skipped for rank %d\n", step, blamed.Rank)
				err = nil
			}
		}
		return err
	})
	fmt.Println("variables", hash(cfg.Context))
	return errors.Join(err, e.Close(ctx))
}

func kill() (any, []*tensors.Tensor, []*tensors.Tensor, error) {
	_ = must(os.FindProcess(os.Getpid())).Kill()
	select {}
}

func TestKilledRanksLeaveTheBitsOfAnUndisturbedRun(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	rendezvous := filepath.Join(t.TempDir(), "job")
	start := func(lastStep int) (wait func() (string, error)) {
		var output strings.Builder
		cmd := exec.CommandContext(ctx, must(os.Executable()))
		cmd.Env = append(os.Environ(), fmt.Sprint(dieAt, "=", lastStep), "VARFLOW_RENDEZVOUS="+rendezvous)
		cmd.Stdout, cmd.Stderr = &output, &output
		require.NoError(t, cmd.Start())
		return func() (string, error) {
			err := cmd.Wait()
			return output.String(), err
		}
	}

	// Both of the first processes die, so the state passes through newcomers alone.
	first, second := start(2), start(6)
	output, err := first()
	require.ErrorContains(t, err, "killed", output)
	third := start(-1)
	output, err = second()
	require.ErrorContains(t, err, "killed", output)
	require.Contains(t, output, "step 4 is skipped for rank 1")
	fourth := start(-1)

	want := hash(undisturbed(t, []int{0, 1, 2, 3, 5, 6, 7}, 5, 3))
	for _, wait := range []func() (string, error){third, fourth} {
		output, err := wait()
		require.NoError(t, err, output)
		require.Contains(t, output, "variables "+want)
	}
}

func TestAJobThatGrowsAndShrinksMatchesOneProcess(t *testing.T) {
	sgd := func(rank int) dataparallel.Config {
		cfg := withMetrics(rank)
		cfg.Optimizer = optimizers.StochasticGradientDescent().Done()
		return cfg
	}
	url, errLeaves := testutil.NewRendezvous(t, testutil.RendezvousFaults{}).URL(), errors.New("it leaves")
	run := func(cfg dataparallel.Config, train func(ctx context.Context, v *elastic.View, trainer *dataparallel.Trainer) error) error {
		e := testutil.Engine(t, engine.Config{})
		replica := must(dataparallel.NewReplica(e, cfg, share(0, 0, 1)))
		return elastic.Run(t.Context(), e, elastic.Config{State: replica.State(), Rendezvous: url}, func(ctx context.Context, v *elastic.View) error {
			trainer, err := replica.ElasticTrainer(ctx, v)
			if err != nil {
				return err
			}
			return train(ctx, v, trainer)
		})
	}
	newcomer := func() {
		assert.ErrorIs(t, run(sgd(1), func(ctx context.Context, v *elastic.View, trainer *dataparallel.Trainer) error {
			for step := v.Step(); step < v.Step()+3; step++ {
				must(trainer.Step(ctx, share(step, v.Rank(), 5, 3)))
			}
			assert.EqualValues(t, 3*8, trainer.Metrics()[2].Value())
			return errLeaves
		}), errLeaves)
	}

	// The first process trains alone until the newcomer is there, and for two steps after it has gone.
	var others sync.WaitGroup
	var sizes []int
	cfg, steps := sgd(0), 0
	require.NoError(t, run(cfg, func(ctx context.Context, v *elastic.View, trainer *dataparallel.Trainer) error {
		sizes = append(sizes, v.Size())
		rows := [][]int{1: {8}, 2: {5, 3}}[v.Size()]
		for steps = v.Step(); len(sizes) < 3 || steps < v.Step()+2; steps++ {
			if _, err := trainer.Step(ctx, share(steps, v.Rank(), rows...)); err != nil {
				return err
			}
			if steps == 1 {
				others.Go(newcomer)
			}
		}
		return nil
	}))
	others.Wait()
	require.Equal(t, []int{1, 2, 1}, sizes)

	plain := sgd(0)
	reference := oracle(plain)
	for step := range steps {
		inputs, labels := samples(step, 0, 8)
		must(reference.TrainStep(nil, inputs, labels))
	}
	require.EqualValues(t, steps, optimizers.GetGlobalStep(cfg.Context))
	require.InDeltaMapValues(t, floats(plain.Context, cfg.Context), floats(cfg.Context, plain.Context), 1e-4)
}

func TestARankWhoseUpdateFailsGetsTheStateAgain(t *testing.T) {
	want, url := bits(undisturbed(t, []int{0, 1, 2}, 5, 3)), testutil.NewRendezvous(t, testutil.RendezvousFaults{}).URL()
	var processes sync.WaitGroup
	for _, cfg := range []dataparallel.Config{config(0, stateful), config(0, failsItsFirstUpdate())} {
		e := testutil.Engine(t, engine.Config{})
		replica := must(dataparallel.NewReplica(e, cfg, share(0, 0, 1)))
		processes.Go(func() {
			job := elastic.Config{State: replica.State(), Rendezvous: url, MinRanks: 2}
			assert.NoError(t, elastic.Run(t.Context(), e, job, func(ctx context.Context, v *elastic.View) error {
				trainer, err := replica.ElasticTrainer(ctx, v)
				for step := v.Step(); step < 3 && err == nil; step++ {
					_, err = trainer.Step(ctx, share(step, v.Rank(), 5, 3))
				}
				return err
			}))
			assert.Equal(t, want, bits(cfg.Context))
		})
	}
	processes.Wait()
}
