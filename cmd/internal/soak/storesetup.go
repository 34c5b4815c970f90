package main

import (
	"context"
	"math/rand/v2"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/tensor"
)

// storeSetup is the random settings of a stack's store, with the oracle's own account of what they do. It is also the
// store's updater.
type storeSetup struct {
	mode    kvstore.Mode
	servers int
	// rule combines the stored value with a sum.
	rule      func(stored, sum float32) float32
	takesRows bool

	compression kvstore.Compression
	// quantize gives what the code for a value stands for. It is nil with no compression.
	quantize func(x float32) float32
}

var _ kvstore.RowUpdater = storeSetup{}

func newStoreSetup(random *rand.Rand, fragile bool) storeSetup {
	s := storeSetup{mode: pick(random, kvstore.Sync, kvstore.Sync, kvstore.AllReduce, kvstore.Async), rule: blend}
	switch {
	case fragile:
		s.rule = func(_, sum float32) float32 { return 2 * sum }
		if s.mode == kvstore.Async {
			s.mode = kvstore.Sync
		}
	case s.mode == kvstore.Async || random.IntN(2) == 0:
		s.rule, s.takesRows = rotate, random.IntN(3) > 0
	}
	if s.mode == kvstore.AllReduce {
		return s
	}
	s.servers = pick(random, 0, 0, 1)
	switch random.IntN(4) {
	case 0:
		s.compression, s.quantize = kvstore.OneBit(oneBitThreshold), toOneBit
	case 1:
		s.compression, s.quantize = kvstore.TwoBit(twoBitThreshold), toTwoBits
	}
	return s
}

const oneBitThreshold, twoBitThreshold = 0.25, 0.75

func toOneBit(x float32) float32 {
	if x > oneBitThreshold {
		return 1
	}
	return -1
}

func toTwoBits(x float32) float32 {
	switch {
	case x >= twoBitThreshold:
		return twoBitThreshold
	case x <= -twoBitThreshold:
		return -twoBitThreshold
	}
	return 0
}

// compress returns what the servers get of a push, and keeps the rest in the worker's residual.
func (s storeSetup) compress(push pattern, residual *pattern) pattern {
	owed := residual.with(push, add)
	sent := owed.mapped(s.quantize)
	*residual = owed.with(sent, subtract)
	return sent
}

func (s storeSetup) config(g *collective.Group, dir string) kvstore.Config {
	return kvstore.Config{Group: g, Mode: s.mode, Servers: s.servers, Updater: s, Compression: s.compression, Dir: dir, StallWarning: stallWarning}
}

func (s storeSetup) Update(_ context.Context, _ string, sum, stored *tensor.Tensor) error {
	combineInto(tensor.Data[float32](stored), tensor.Data[float32](sum), s.rule)
	return nil
}

func (s storeSetup) TakesRows(string) bool { return s.takesRows }

func (s storeSetup) UpdateRows(_ context.Context, _ string, rows []int, sum, stored *tensor.Tensor) error {
	to, from := tensor.Data[float32](stored), tensor.Data[float32](sum)
	for i, row := range rows {
		combineInto(to[row*rowLength:], from[i*rowLength:(i+1)*rowLength], s.rule)
	}
	return nil
}
