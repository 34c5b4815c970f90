package horovod_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/testsupport/testsize"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// use is one call of a random program, on all ranks.
type use struct {
	name, kind string
	op         collective.ReduceOp
	root       int
	priority   int
	in         [][]float32 // by rank
	cuts       [][]int     // by rank: the counts of an all-to-all, or the indices of a gather or a scatter
	failing    []int
	odd        int // the rank that calls something else, or -1
	ahead      int // the rank that gives another step, or -1
	to         int // of a send, which is from the root
}

func randomProgram(random *rand.Rand, size int) []use {
	program := make([]use, 45)
	for i := range program {
		kinds := []string{
			"allreduce", "allreduce", "allreduce", "broadcast", "allgather", "reducescatter", "reducescatter", "allgatherinto", "allgatherinto",
			"alltoall", "gather", "scatter", "send", "send", "send",
		}
		u := use{
			name: strconv.Itoa(random.IntN(8)), kind: kinds[random.IntN(len(kinds))], op: collective.ReduceOp(random.IntN(5)),
			root: random.IntN(size), priority: random.IntN(3), odd: -1, ahead: -1, to: random.IntN(size),
		}
		if u.kind == "send" && u.to == u.root {
			u.kind = "broadcast"
		}
		n := []int{0, 1, size - 1, 13, 100, 40_000}[random.IntN(6)]
		for rank := range size {
			var cuts []int
			switch u.kind {
			case "allgather", "gather":
				n = random.IntN(4)
			case "scatter":
				n = 6
			case "alltoall":
				n = 0
				for range size {
					cuts = append(cuts, random.IntN(3))
					n += cuts[len(cuts)-1]
				}
			}
			for i := 0; i < 6 && (u.kind == "gather" || u.kind == "scatter"); i++ {
				cuts = append(cuts, random.IntN(2*size+2)-1)
			}
			values := make([]float32, n)
			for i := range min(n, 100) {
				values[i] = float32(random.NormFloat64())
			}
			if u.in, u.cuts = append(u.in, values), append(u.cuts, cuts); random.IntN(8*size) == 0 && (!u.rooted() || rank == u.root) {
				u.failing = append(u.failing, rank)
			}
		}
		switch mistake := random.IntN(12); {
		case size == 1 || u.failing != nil:
		case mistake == 0 && u.kind != "send":
			u.odd = 1 + random.IntN(size-1)
		case mistake == 1 && u.kind == "send":
			u.ahead = u.to
		case mistake == 1:
			u.ahead = random.IntN(size)
		}
		program[i] = u
	}
	return program
}

func (u *use) rooted() bool { return u.kind == "broadcast" || u.kind == "send" }

// expected is the serial oracle: a rank's values, or a part of its error.
func (u *use) expected(r rank) (values []float32, failure string) {
	switch {
	case u.kind == "send" && r.Rank() != u.to && slices.Contains(u.failing, r.Rank()):
		return nil, "boom"
	case u.kind == "send" && r.Rank() != u.to:
		return u.in[r.Rank()], ""
	case u.ahead >= 0:
		return nil, "is at step 2"
	case u.failing != nil:
		return nil, fmt.Sprintf(`: rank %d: op "load": boom`, u.failing[0])
	case u.odd >= 0:
		return nil, fmt.Sprintf(", and rank %d has barrier", u.odd)
	}
	all := slices.Concat(u.in...)
	switch u.kind {
	case "broadcast", "send":
		return u.in[u.root], ""
	case "allgatherinto": // the first ranks have a row more, if the rows do not divide
		for rank, in := range u.in {
			rows := len(in) / len(u.in)
			if rank < len(in)%len(u.in) {
				rows++
			}
			values = append(values, in[len(values):][:rows]...)
		}
	case "allgather":
		return all, ""
	case "alltoall":
		for from, cuts := range u.cuts {
			rest := u.in[from]
			for _, n := range cuts[:r.Rank()] {
				rest = rest[n:]
			}
			values = append(values, rest[:cuts[r.Rank()]]...)
		}
	case "gather":
		values = make([]float32, len(u.cuts[r.Rank()]))
		for i, index := range u.cuts[r.Rank()] {
			if index >= 0 && index < len(all) {
				values[i] = all[index]
			}
		}
	case "scatter": // into two rows on each rank
		values = make([]float32, 2)
		for from, indices := range u.cuts {
			var sums [2]float32
			for i, index := range indices {
				if index >= 0 && index/2 == r.Rank() {
					sums[index%2] += u.in[from][i]
				}
			}
			values[0], values[1] = values[0]+sums[0], values[1]+sums[1]
		}
	default:
		if values = u.reduced(); u.kind == "reducescatter" {
			from, to := r.Share(len(values))
			values = values[from:to]
		}
	}
	return values, ""
}

func (u *use) reduced() []float32 {
	values := slices.Clone(u.in[0])
	for i := range values {
		for _, in := range u.in[1:] {
			a, b := values[i], in[i]
			values[i] = [...]float32{a + b, a + b, min(a, b), max(a, b), a * b}[u.op]
		}
		if u.op == collective.Average {
			values[i] /= float32(len(u.in))
		}
	}
	return values
}

// push makes the call, behind an op that takes a random time, and returns a way to read the result.
func (u *use) push(ctx context.Context, r rank, delay time.Duration) (vars.Ref, func() *tensor.Tensor) {
	src, cuts, priority := floats(slices.Clone(u.in[r.Rank()])...), u.cuts[r.Rank()], horovod.Priority(u.priority)
	r.e.Push(ctx, ops.Op{Async: func(_ context.Context, done callback.Done) { time.AfterFunc(delay, func() { done(nil) }) }}, vars.Write(src))
	if slices.Contains(u.failing, r.Rank()) {
		r.fail(ctx, src)
	}
	dst, out, indices := src, new(horovod.Output), tensor.New[int32](len(cuts))
	for i, index := range cuts {
		tensor.Data[int32](indices)[i] = int32(index)
	}
	if ctx = horovod.WithStep(ctx, 1); u.ahead == r.Rank() {
		ctx = horovod.WithStep(ctx, 2)
	}
	switch {
	case u.odd == r.Rank():
		r.Barrier(ctx, u.name, dst)
	case u.kind == "allreduce":
		r.AllReduce(ctx, u.name, dst, src, u.op, priority)
	case u.kind == "broadcast":
		r.Broadcast(ctx, u.name, dst, src, u.root, priority)
	case u.kind == "reducescatter":
		dst = tensor.New[float32](src.Slice(r.Share(src.Len())).Len())
		r.ReduceScatter(ctx, u.name, dst, src, u.op, priority)
	case u.kind == "allgatherinto":
		r.AllGatherInto(ctx, u.name, dst, src.Slice(r.Share(src.Len())), priority)
	case u.kind == "send" && r.Rank() == u.root:
		r.Send(ctx, u.name, src, u.to, priority)
	case u.kind == "send" && r.Rank() == u.to:
		r.Recv(ctx, u.name, dst, u.root, priority)
	case u.kind == "send":
	case u.kind == "gather":
		dst = tensor.New[float32](len(cuts))
		r.Gather(ctx, u.name, dst, src, indices, priority)
	case u.kind == "scatter":
		dst = tensor.New[float32](2)
		r.Scatter(ctx, u.name, dst, src, indices, priority)
	case u.kind == "allgather":
		r.AllGather(ctx, u.name, out, src, priority)
		return out, out.Tensor
	default:
		r.AllToAll(ctx, u.name, out, src, cuts, priority)
		return out, out.Tensor
	}
	return dst, func() *tensor.Tensor { return dst }
}

func TestRandomProgramsMatchASerialOracle(t *testing.T) {
	for seed := range testsize.Choose[uint64](24, 48) {
		size := 1 + int(seed%8)
		program := randomProgram(rand.New(rand.NewPCG(seed, 0)), size)
		cluster(t, size, horovod.Config{FusionThreshold: []int{0, -1, 500}[seed%3]}, func(ctx context.Context, t *testing.T, r rank) {
			// Each rank calls in an order of its own, which keeps only the order of the uses of each name.
			random := rand.New(rand.NewPCG(seed, uint64(1+r.Rank())))
			refs, results := make([]vars.Ref, len(program)), make([]func() *tensor.Tensor, len(program))
			for _, pick := range random.Perm(len(program)) {
				i := 0
				for program[i].name != program[pick].name || refs[i] != nil {
					i++
				}
				refs[i], results[i] = program[i].push(ctx, r, time.Duration(random.IntN(3))*time.Second)
			}
			for i := range program {
				err := r.e.Wait(ctx, refs[i])
				if want, failure := program[i].expected(r); failure != "" {
					assert.ErrorContains(t, err, failure, "seed %d, use %d", seed, i)
				} else if assert.NoError(t, err, "seed %d, use %d", seed, i) {
					assert.True(t, bytes.Equal(tensor.BufferOf(want).Bytes(), results[i]().Buffer().Bytes()), "seed %d, use %d", seed, i)
				}
			}
		})
	}
}
