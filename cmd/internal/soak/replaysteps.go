package main

import "context"

// recording is a few steps with their checks, which can be taken again and again.
type recording struct {
	action
	replay func(ctx context.Context)
}

// replay takes one of the stack's recordings a few times, and now and then makes it anew first.
func (s *stack) replay(ctx context.Context) {
	r := &s.recordings[s.random.IntN(len(s.recordings))]
	if s.random.IntN(3) == 0 || *r == nil {
		*r = s.newRecording(ctx)
	}
	for range 1 + s.random.IntN(3) {
		s.refillLarge(ctx)
		s.replaying = s.drawWhetherToReplay()
		(*r).predict()
		if s.replaying {
			(*r).replay(ctx)
		} else {
			(*r).push(ctx)
		}
		s.replaying = false
	}
}

func (s *stack) newRecording(ctx context.Context) *recording {
	actions := make([]action, 1+s.random.IntN(5))
	for i := range actions {
		m := s.newMove()
		m.recorded = true
		actions[i] = s.newAction(m)
	}
	all := sequence(actions...)
	return &recording{all, s.record(ctx, all.push)}
}

// record returns a function that replays what push pushes.
func (s *stack) record(ctx context.Context, push func(ctx context.Context)) func(ctx context.Context) {
	graph, err := s.engine.Record(ctx, func(ctx context.Context) error {
		push(ctx)
		return nil
	})
	if err != nil {
		s.violate("recording", err)
		return push // The other ranks wait for these calls.
	}
	return graph.Replay
}

// drawWhetherToReplay differs between the ranks, since some may replay while others call.
func (s *stack) drawWhetherToReplay() bool { return s.random.Uint64()>>s.rank&1 == 1 }
