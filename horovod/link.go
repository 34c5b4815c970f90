package horovod

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod/internal/match"
	"github.com/varflow/varflow/internal/wire"
	"github.com/varflow/varflow/tensor"
)

// link is the connection to a neighbour in the machine's tree.
type link struct {
	peer   int
	outbox []match.Message // under Session.mu
	wake   chan struct{}
}

// maxFrameBytes is more than a full frame of the longest errors.
const maxFrameBytes = math.MaxInt32

func (l *link) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (s *Session) post(envelopes []match.Envelope) {
	for i := range envelopes {
		l := s.links[envelopes[i].To]
		if l.outbox = append(l.outbox, envelopes[i].Message); len(l.outbox) == 1 {
			l.signal()
		}
	}
}

// write sends a link's messages until the session has failed and they have all gone. It leaves errors to the reader,
// which meets them only after the decisions that the peer sent before it left.
func (s *Session) write(l *link) {
	var encoder match.Encoder
	var messages []match.Message
	var frame []byte
	for last := false; !last; {
		<-l.wake
		clear(messages)
		s.mu.Lock()
		messages, l.outbox, last = l.outbox, messages[:0], s.failure != nil
		s.mu.Unlock()
		for rest := messages; len(rest) > 0; {
			frame, rest = encoder.Append(frame[:0], rest)
			if s.control.Send(context.Background(), tensor.BufferOf(frame), l.peer) != nil {
				return
			}
		}
	}
}

// read feeds a link's messages to the machine until the link fails.
func (s *Session) read(l *link) {
	var decoder match.Decoder
	var messages []match.Message
	var frame []byte
	place := func(_ tensor.DType, n int) (tensor.Buffer, error) {
		if n > maxFrameBytes {
			return tensor.Buffer{}, wire.ErrMalformed
		}
		frame = slices.Grow(frame[:0], n)[:n]
		return tensor.BufferOf(frame), nil
	}
	for {
		err := s.control.RecvFunc(context.Background(), l.peer, place)
		if err == nil {
			messages, err = decoder.Append(messages[:0], frame)
		}
		s.mu.Lock()
		for i, now := 0, s.now(); i < len(messages) && err == nil && s.failure == nil; i++ {
			err = s.machine.Receive(now, l.peer, &messages[i])
		}
		if err != nil {
			s.fail(err)
		}
		s.flush()
		s.mu.Unlock()
		if err != nil {
			if !errors.Is(err, collective.ErrRankLost) {
				s.abort(err)
			}
			return
		}
	}
}
