package timing

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
)

// trial is one collective at one size, on one rank.
type trial struct {
	call      func(ctx context.Context) error
	got       tensor.Buffer
	want      func(i int) []byte // the bytes of got's i-th element after one call
	bytes     int
	busFactor float64
}

func (t *trial) wrong() (n int) {
	for i := range t.got.Len() {
		if !bytes.Equal(t.got.Slice(i, i+1).Bytes(), t.want(i)) {
			n++
		}
	}
	return n
}

func (t *trial) repeat(ctx context.Context, n int) error {
	for range n {
		if err := t.call(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Collectives returns the names that a [Plan] may have, in alphabetical order.
func Collectives() []string { return slices.Sorted(maps.Keys(trials)) }

// period is the length after which a rank's data repeats. It is prime, so that a part in the wrong place shows.
const period = 61

// data returns n elements of a rank's pattern. They are 1 and 2, mostly 1, so every order of reducing gives one result.
func (r *run) data(rank, n int) tensor.Buffer {
	b := tensor.NewBuffer(r.DType, n)
	for i := range min(n, period) {
		value := 1.0
		if (i+7*rank)%period < 1+rank%5 {
			value = 2
		}
		kernel.Fill(b.Slice(i, i+1), value)
	}
	for filled := period * r.DType.Size(); filled < len(b.Bytes()); filled *= 2 {
		copy(b.Bytes()[filled:], b.Bytes()[:filled])
	}
	return b
}

func (r *run) patterns() (patterns [][]byte) {
	for rank := range r.g.Size() {
		patterns = append(patterns, r.data(rank, period).Bytes())
	}
	return patterns
}

func (r *run) element(pattern []byte, i int) []byte {
	return pattern[i%period*r.DType.Size():][:r.DType.Size()]
}

func (r *run) reduced() []byte {
	want := tensor.NewBuffer(r.DType, period).Bytes()
	kernel.Reduce(r.DType, kernel.Op(r.Op), [][]byte{want}, r.patterns())
	return want
}

// others is the share of a buffer that belongs to the other ranks.
func (r *run) others() float64 { return float64(r.g.Size()-1) / float64(r.g.Size()) }

var trials = map[string]func(r *run, n int) trial{
	"barrier": func(r *run, _ int) trial { return trial{call: r.g.Barrier} },

	"allreduce": func(r *run, n int) trial {
		src, dst, want := r.data(r.g.Rank(), n), tensor.NewBuffer(r.DType, n), r.reduced()
		if r.InPlace {
			dst = src
		}
		return trial{
			call: func(ctx context.Context) error { return r.g.AllReduce(ctx, dst, src, r.Op) },
			got:  dst, want: func(i int) []byte { return r.element(want, i) }, bytes: len(src.Bytes()), busFactor: 2 * r.others(),
		}
	},

	"broadcast": func(r *run, n int) trial {
		buf, want := r.data(r.g.Rank(), n), r.patterns()[0]
		return trial{
			call: func(ctx context.Context) error { return r.g.Broadcast(ctx, buf, 0) },
			got:  buf, want: func(i int) []byte { return r.element(want, i) }, bytes: len(buf.Bytes()), busFactor: 1,
		}
	},

	"reducescatter": func(r *run, n int) trial {
		part := n / r.g.Size()
		src, dst, want := r.data(r.g.Rank(), part*r.g.Size()), tensor.NewBuffer(r.DType, part), r.reduced()
		return trial{
			call: func(ctx context.Context) error { return r.g.ReduceScatter(ctx, dst, src, r.Op) },
			got:  dst, want: func(i int) []byte { return r.element(want, r.g.Rank()*part+i) }, bytes: len(src.Bytes()), busFactor: r.others(),
		}
	},

	"allgather": func(r *run, n int) trial {
		part := n / r.g.Size()
		src, dst, want := r.data(r.g.Rank(), part), tensor.NewBuffer(r.DType, part*r.g.Size()), r.patterns()
		return trial{
			call: func(ctx context.Context) error { return r.g.AllGather(ctx, dst, src) },
			got:  dst, want: func(i int) []byte { return r.element(want[i/part], i%part) }, bytes: len(dst.Bytes()), busFactor: r.others(),
		}
	},

	"alltoall": func(r *run, n int) trial {
		part := n / r.g.Size()
		src, dst, want := r.data(r.g.Rank(), part*r.g.Size()), tensor.NewBuffer(r.DType, part*r.g.Size()), r.patterns()
		return trial{
			call: func(ctx context.Context) error { return r.g.AllToAll(ctx, dst, src, nil, nil) },
			got:  dst, want: func(i int) []byte { return r.element(want[i/part], r.g.Rank()*part+i%part) },
			bytes: len(dst.Bytes()), busFactor: r.others(),
		}
	},

	"sendrecv": func(r *run, n int) trial {
		next, previous := (r.g.Rank()+1)%r.g.Size(), (r.g.Rank()+r.g.Size()-1)%r.g.Size()
		src, dst, want := r.data(r.g.Rank(), n), tensor.NewBuffer(r.DType, n), r.patterns()[previous]
		return trial{
			call: func(ctx context.Context) error {
				var sent callback.Future
				callback.Go(sent.Done, func() error { return r.g.Send(ctx, src, next) })
				return errors.Join(r.g.Recv(ctx, dst, previous), sent.Wait(context.WithoutCancel(ctx)))
			},
			got: dst, want: func(i int) []byte { return r.element(want, i) }, bytes: len(dst.Bytes()), busFactor: 1,
		}
	},
}
