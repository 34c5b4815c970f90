package conformance

import (
	"bytes"
	"context"
	"crypto/sha256"
	"os"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/launch/setting"
	"github.com/varflow/varflow/tensor"
)

const (
	ruleSameBits  = "all ranks get identical results"
	ruleRankOrder = "with Job.RankOrder, sums are taken in rank order"
)

// reduceAtLengths reduces a dataset at the lengths at which a back end may take another path: those that fill no vector,
// some that leave a few elements over, and long ones. The shared algorithms get one length.
func (c *check) reduceAtLengths(values *dataset, op backend.ReduceOp, reduce func(kind, shape)) {
	for _, k := range reductions {
		s := shape{dtype: values.dtype, values: values, op: op, parts: raggedParts}
		if !k.has(c.b) {
			s.n = values.period()
			reduce(k, s)
			continue
		}
		for i := range c.trimmed(40, 4) {
			s.n, s.parts = 1+i%20, c.usualParts(i+i/20)
			reduce(k, s)
		}
		for turn, n := range []int{127, values.period(), c.trimmed(70_001, 9001)} {
			s.n, s.parts, s.inPlace = n, c.usualParts(turn), !s.inPlace
			reduce(k, s)
		}
		if op == backend.Sum && !c.Short && c.size <= 3 { // Rings and pipelines often start at some MiB.
			s.n = 5 << 20 / values.dtype.Size()
			reduce(k, s.spreadOver(k, c.size))
		}
	}
}

// reduceExactly requires the oracle's result, in which any NaN will do.
func (c *check) reduceExactly(rule string) func(kind, shape) {
	return func(k kind, s shape) {
		next := c.collective(k, s)
		dst := next.buffers[len(next.buffers)-1]
		dst.rule = rule
		c.mustCall(call{buffers: next.buffers, run: func(ctx context.Context) error {
			err := next.run(ctx)
			unifyNaNs(dst.hostTensor())
			return err
		}})
	}
}

func checkEdges(types []tensor.DType) func(*check) {
	return func(c *check) {
		c.skipUnlessNative(reductions)
		for _, dtype := range types {
			for _, op := range reduceOps {
				c.reduceAtLengths(c.edgeValues(dtype, op), op, c.reduceExactly(ruleResult))
			}
		}
	}
}

func checkHalves(c *check) {
	const rule = "half floats accumulate in float32 and are rounded once"
	c.skipUnlessNative(reductions)
	for _, dtype := range []tensor.DType{tensor.F16, tensor.BF16} {
		for _, op := range []backend.ReduceOp{backend.Sum, backend.Average, backend.Product} {
			c.reduceAtLengths(c.halfValues(dtype, op), op, c.reduceExactly(rule))
		}
	}
}

// checkSameBits has no oracle, since the order is the back end's own.
func checkSameBits(c *check) {
	compare := func(k kind, s shape) {
		if k.hasParts() {
			return // No two ranks get the same part of a ReduceScatter.
		}
		next := c.collective(k, s)
		c.requireNoError(next.run(c.ctx))
		sum := sha256.Sum256(next.buffers[len(next.buffers)-1].data)
		c.require(bytes.Equal(c.share(sum[:])[0], sum[:]), ruleSameBits, "this rank's differ from rank 0's")
	}
	for _, dtype := range floatTypes {
		for _, op := range []backend.ReduceOp{backend.Sum, backend.Average, backend.Product} {
			c.reduceAtLengths(c.inexactValues(dtype), op, compare)
		}
		// Which of two NaNs or of two zeros comes out depends on the order too.
		for _, op := range []backend.ReduceOp{backend.Sum, backend.Max} {
			c.reduceAtLengths(c.edgeValues(dtype, op), op, compare)
		}
	}
}

func checkRankOrder(c *check) {
	c.member.job.RankOrder = true
	c.open(c.ctx, c.swap)
	err := c.catch(func() {
		c.substep().requireRankOrder()
		c.doing("on a split in the reverse order")
		c.split(reversed(everyone(c.size))).requireRankOrder()
	})
	if c.member.placement == inRunningJob && !rankOrderIsSet() && breaks(err, ruleRankOrder) {
		// Nothing says that this job has asked for rank order, so the back end may pass, but cannot fail.
		c.skip("it adds in another order, which it may without VARFLOW_RANK_ORDER=1")
	}
	if err != nil {
		panic(err)
	}
}

func (c *check) requireRankOrder() {
	for _, dtype := range floatTypes {
		for _, op := range []backend.ReduceOp{backend.Sum, backend.Average, backend.Product} {
			c.reduceAtLengths(c.inexactValues(dtype), op, c.reduceExactly(ruleRankOrder))
		}
	}
}

func rankOrderIsSet() bool {
	set, _ := setting.Bool(os.Getenv("VARFLOW_RANK_ORDER")) // Init has refused a value that cannot be read.
	return set
}
