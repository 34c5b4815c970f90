package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
)

// maxClients bounds the goroutines of the load.
const maxClients = 1_000_000

var errBadInput = errors.New("the input is unreadable")

type tally struct{ answered, failed, expired atomic.Int64 }

// load sends the requests, and counts how they end.
func (o *options) load(ctx context.Context, s *Server) *tally {
	var t tally
	var sent atomic.Int64
	var clients sync.WaitGroup
	for range o.clients {
		clients.Go(func() {
			for n := int(sent.Add(1)); n <= o.requests; n = int(sent.Add(1)) {
				switch err := o.send(ctx, s, n); {
				case err == nil:
					t.answered.Add(1)
				case errors.Is(err, context.DeadlineExceeded):
					t.expired.Add(1)
				default:
					t.failed.Add(1)
				}
			}
		})
	}
	clients.Wait()
	return &t
}

func (o *options) send(ctx context.Context, s *Server, n int) error {
	request, deadline := sample(n), o.deadline
	if o.failEvery > 0 && n%o.failEvery == 0 {
		request.Decode = func([]float32) error { return errBadInput }
	} else if o.expireEvery > 0 && n%o.expireEvery == 0 {
		deadline = o.shortDeadline
	}
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	_, err := s.Infer(ctx, request)
	return err
}

// sample returns the n-th of a fixed series of good requests.
func sample(n int) Request {
	return Request{Features: features, Decode: func(data []float32) error {
		randomize(data, uint64(n), 1)
		return nil
	}}
}
