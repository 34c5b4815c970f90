package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// Graph is a recording.
type Graph struct{ steps []func(context.Context) }

// Replay pushes the recorded ops again.
func (g *Graph) Replay(ctx context.Context) {
	if ops.AtReplay(ctx, g.Replay) {
		return
	}
	for _, step := range g.steps {
		step(ctx)
	}
}

// Record calls record, and keeps what it pushes with its ctx in place of running it.
func (e *Engine) Record(ctx context.Context, record func(ctx context.Context) error) (*Graph, error) {
	r := &recorder{Context: ctx}
	err := record(r)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
	if err = errors.Join(r.err, err); err != nil {
		return nil, err
	}
	return &Graph{r.steps}, nil
}

type recorder struct {
	context.Context
	mu    sync.Mutex
	ended bool
	err   error
	steps []func(context.Context)
}

func (r *recorder) Value(key any) any {
	if key == (recording.Key{}) {
		return r
	}
	return r.Context.Value(key)
}

func (r *recorder) Keep(ctx context.Context, push func(ctx context.Context)) bool {
	if ctx != context.Context(r) {
		return r.Refuse("a push with a derived context") != nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.steps = append(r.steps, push)
	return !r.ended
}

func (r *recorder) Refuse(call string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return nil
	}
	r.err = fmt.Errorf("%s cannot be recorded", call)
	return r.err
}

func (e *Engine) keep(ctx context.Context, op ops.Op, k kind, access []vars.Access) bool {
	kept := slices.Clone(access)
	return ops.AtReplay(ctx, func(ctx context.Context) {
		op := op
		e.push(ctx, &op, k, nil, kept)
	})
}
