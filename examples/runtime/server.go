package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
)

// Server answers requests with one network, whose weights they all read and none can fail.
type Server struct {
	runtime *Runtime
	layers  []layer
	// places holds a token for each request that has ops pending. That bounds the memory, also when callers leave early.
	places chan struct{}
}

type layer struct{ weights, bias *Tensor }

// NewServer returns a server of a network with random weights and the given widths, that works on up to limit requests
// at once.
func NewServer(ctx context.Context, r *Runtime, limit int, widths ...int) *Server {
	s := &Server{runtime: r, places: make(chan struct{}, limit)}
	for i, in := range widths[:len(widths)-1] {
		random := func(name string, rows int) *Tensor {
			return r.Load(ctx, fmt.Sprint(name, i), rows, widths[i+1], func(data []float32) error {
				randomize(data, uint64(i*in+rows), 1/math.Sqrt(float64(in)))
				return nil
			})
		}
		s.layers = append(s.layers, layer{random("weights", in), random("bias", 1)})
	}
	return s
}

func randomize(data []float32, seed uint64, spread float64) {
	source := rand.New(rand.NewPCG(seed, 0))
	for i := range data {
		data[i] = float32(spread * source.NormFloat64())
	}
}

// Request is one input, which Decode writes into that many features.
type Request struct {
	Features int
	Decode   func(features []float32) error
}

// Infer returns the probability of each class. It returns when ctx ends at the latest.
func (s *Server) Infer(ctx context.Context, request Request) ([]float32, error) {
	if request.Features < 1 {
		return nil, fmt.Errorf("a request with %d features", request.Features)
	}
	select {
	case s.places <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	ctx, scope := s.runtime.engine.Scope(ctx)
	probabilities := s.push(ctx, request)
	if err := scope.Wait(ctx); err != nil {
		// If the wait gave up, ops are still pending. They fail in their turn, and their tensors are freed as ever.
		scope.Detach(func(error) { <-s.places })
		return nil, err
	}
	<-s.places
	return probabilities, nil
}

// push frees each temporary as soon as the op that reads it has been pushed.
func (s *Server) push(ctx context.Context, request Request) (probabilities []float32) {
	x := s.runtime.Load(ctx, "input", 1, request.Features, request.Decode)
	next := func(y *Tensor) {
		x.Free(ctx)
		x = y
	}
	for i, l := range s.layers {
		if i > 0 {
			next(x.ReLU(ctx))
		}
		next(x.MatMul(ctx, l.weights))
		next(x.Add(ctx, l.bias))
	}
	next(x.Softmax(ctx))
	probabilities = make([]float32, x.cols)
	x.CopyTo(ctx, probabilities)
	x.Free(ctx)
	return probabilities
}
