package main

import (
	"math/rand/v2"

	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/kvstore/modelstore"
)

// training is the oracle of an elastic job, which subtracts the sum of its samples' gradients from its weights at each step.
// Those are small whole numbers. So the sums are exact, even as half floats and however the samples are shared out, and a
// step or a sample that is lost or repeated shows in the weights from then on.
type training struct {
	seed     uint64
	rows     int
	compress bool
	sampler  *elastic.Sampler

	// These are the last answer of after, from which the next is usually one step.
	steps   int
	weights pattern
}

const weightsName = "weights"

func newTraining(seed uint64) (*training, error) {
	random := rand.New(rand.NewPCG(seed, 4))
	sampler, err := elastic.NewSampler(101, 7, seed)
	return &training{seed: seed, rows: pick(random, tinyRows, fusedRows, loneRows), compress: random.IntN(2) == 0, sampler: sampler}, err
}

// isSabotaged tells whether a step's gradient fails on one rank, so that all skip it.
func (t *training) isSabotaged(step int) bool {
	return rand.New(rand.NewPCG(t.seed+1, uint64(step))).IntN(16) == 0
}

func (t *training) gradient(step int, samples []int) (sum pattern) {
	for _, sample := range samples {
		random := rand.New(rand.NewPCG(t.seed+uint64(sample), uint64(step)))
		sum = sum.mapped(func(x float32) float32 { return x + float32(random.IntN(17)-8) })
	}
	return sum
}

// after returns the weights after so many steps. Calls of it must not overlap.
func (t *training) after(steps int) []stretch {
	if steps < t.steps {
		t.steps, t.weights = 0, pattern{}
	}
	for ; t.steps < steps; t.steps++ {
		if !t.isSabotaged(t.steps) {
			t.weights = t.weights.with(t.gradient(t.steps, t.sampler.Batch(t.steps)), subtract)
		}
	}
	return []stretch{{t.weights, t.rows * rowLength}}
}

func (t *training) contentsOf(c *modelstore.Checkpoint) (contents, error) {
	return contents{weightsName: t.after(c.Iteration)}, nil
}
