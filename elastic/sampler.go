package elastic

import (
	"fmt"
	"math/bits"

	"github.com/varflow/varflow/internal/base/share"
)

// Sampler tells which samples belong to a step, and which of those to a rank. Each epoch has its own seeded order of all
// the samples, and its k-th step takes the k-th slice of that order. The last slice may be short: nothing is padded or
// dropped. A step's batch does not depend on the ranks, so each sample is used once an epoch, whoever comes and goes.
//
// A Sampler has no position to save, and is safe for concurrent use. A call costs time and memory only for the indices that
// it returns. The orders are the same on every platform and in every release, so a run can resume from its step alone.
type Sampler struct {
	samples, batchSize int
	seed               uint64
}

// NewSampler returns a sampler of the indices from 0 to samples-1. batchSize counts the samples of a step over all ranks.
// All ranks must give the same arguments.
func NewSampler(samples, batchSize int, seed uint64) (*Sampler, error) {
	if samples < 1 {
		return nil, fmt.Errorf("elastic: a sampler of %d samples: want at least 1", samples)
	}
	if batchSize < 1 {
		return nil, fmt.Errorf("elastic: a sampler with batches of %d samples: want at least 1", batchSize)
	}
	return &Sampler{samples: samples, batchSize: batchSize, seed: seed}, nil
}

// StepsPerEpoch returns the number of steps that use each sample once.
func (s *Sampler) StepsPerEpoch() int {
	if s.samples == 0 {
		panic("elastic: a Sampler must come from NewSampler")
	}
	return (s.samples-1)/s.batchSize + 1
}

// Batch returns the indices of all the samples of a step, in a new slice. Steps count from 0, and on through the epochs.
// It panics if step is negative.
func (s *Sampler) Batch(step int) []int { return s.Share(step, 0, 1) }

// Share returns the part of a step's [Sampler.Batch] that one of size ranks takes, in a new slice. The parts follow each
// other in rank order, and the first ranks take one more if the batch does not divide. With more ranks than samples in the
// batch, the last parts are empty. Since the parts are uneven, sum the ranks' gradients rather than average their means.
//
// It panics if step is negative, or if rank is not from 0 to size-1.
func (s *Sampler) Share(step, rank, size int) []int {
	if step < 0 {
		panic(fmt.Sprintf("elastic: the samples of step %d: steps count from 0", step))
	}
	if rank < 0 || rank >= size {
		panic(fmt.Sprintf("elastic: the share of rank %d of %d: want 0 <= rank < size", rank, size))
	}
	steps := s.StepsPerEpoch()
	order := newSampleOrder(uint64(s.samples), s.seed, uint64(step/steps))
	batchStart := step % steps * s.batchSize
	from, to := share.Of(min(s.batchSize, s.samples-batchStart), rank, size)

	indices := make([]int, to-from)
	for i := range indices {
		indices[i] = int(order.at(uint64(batchStart + from + i)))
	}
	return indices
}

// sampleOrder is a pseudorandom permutation that can be read at any position without being stored.
//
// A Feistel network permutes all numbers of some width: it splits one into a high and a low half, and adds to each in turn
// a keyed hash of the other, which can be undone whatever the hash is. A result beyond the samples goes through the network
// again. That ends, since the walk along a cycle of a permutation comes back to its start, and it takes fewer than two
// passes on average, since the width is the least that fits.
//
// Runs resume by these orders, so no constant or step here may ever change.
type sampleOrder struct {
	samples           uint64
	lowBits           int
	lowMask, highMask uint64
	keys              [8]uint64 // one for each round
}

// minOrderBits is the least width. Narrower halves collide so often that some orders would be much likelier than others.
// A smaller set pays with longer walks, of at most 256 passes for a whole epoch.
const minOrderBits = 8

func newSampleOrder(samples, seed, epoch uint64) sampleOrder {
	width := max(bits.Len64(samples-1), minOrderBits)
	lowBits := width / 2
	o := sampleOrder{samples: samples, lowBits: lowBits, lowMask: 1<<lowBits - 1, highMask: 1<<(width-lowBits) - 1}
	// The seed is hashed before the epoch is added, so that the next seed does not give the next epoch's order.
	key := scramble(seed) + epoch
	for i := range o.keys {
		key = scramble(key)
		o.keys[i] = key
	}
	return o
}

// at returns the sample at a position, which must be less than o.samples.
func (o *sampleOrder) at(position uint64) uint64 {
	high, low := position>>o.lowBits, position&o.lowMask
	for {
		// With the usual exclusive or in place of the sums, the network would give only the even permutations.
		for i := 0; i < len(o.keys); i += 2 {
			high = (high + scramble(o.keys[i]^low)) & o.highMask
			low = (low + scramble(o.keys[i+1]^high)) & o.lowMask
		}
		if sample := high<<o.lowBits | low; sample < o.samples {
			return sample
		}
	}
}

// scramble is one step of the generator SplitMix64, in which each bit of x affects all bits of the result.
func scramble(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
