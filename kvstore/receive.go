package kvstore

import (
	"errors"
	"fmt"
	"sync"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/wire"
	"github.com/varflow/varflow/tensor"
)

// receive handles one message, whose data is still to be read.
func (l *link) receive(m *message) error {
	if m.kind.isRequest() {
		data, err := l.data(m, nil)
		if err == nil {
			l.serve(l.newExchange(m, data))
		}
		return err
	}

	l.mu.Lock()
	waits := l.calls
	if m.kind == kindData {
		waits = l.fetches
	}
	c := waits[m.id]
	l.bye = l.bye || m.kind == kindBye
	l.mu.Unlock()

	switch {
	case m.kind == kindFinished || m.kind == kindBye:
		l.finish(backend.Lost(l.peer, errFinished))
		return nil
	case c == nil:
		return fmt.Errorf("rank %d speaks of an unknown request: %w", l.peer, wire.ErrMalformed)
	case m.kind == kindFetch:
		return l.post(&outgoing{message: message{kind: kindData, id: m.id, priority: m.priority, size: len(c.data)}, data: c.data, sent: &c.sent})
	}
	answer, err := l.data(m, c.into)
	if err != nil {
		return err
	}
	l.mu.Lock()
	delete(waits, m.id)
	l.mu.Unlock()
	if m.key != "" {
		err = failureOfServer(l.peer, backend.DecodeError([]byte(m.key)))
	}
	c.sent.Wait()
	c.done(answer, err)
	return nil
}

// failureOfServer keeps a server from taking the blame for a lost worker that it reports.
func failureOfServer(server int, err error) error {
	if _, named := errors.AsType[*collective.RankError](err); named && backend.BlameOf(err).Lost {
		return err
	}
	return &collective.RankError{Rank: server, Err: err}
}

var errFinished = errors.New("it closed its kvstore")

func (l *link) data(m *message, into []byte) ([]byte, error) {
	if !m.carries {
		return nil, nil
	}
	if len(into) != m.size {
		into = tensor.NewBuffer(tensor.U8, m.size).Bytes()
	}
	return into, l.frames.ReadPayload(into)
}

func (l *link) newExchange(m *message, inline []byte) *exchange {
	return &exchange{
		message: m, rank: l.peer,
		body: func(into []byte) (data []byte, err error) {
			if m.size <= inlineBytes {
				return inline, nil
			}
			var arrived callback.Future
			l.mu.Lock()
			if err = l.postLocked(&outgoing{message: message{kind: kindFetch, id: m.id, priority: m.priority}}); err == nil {
				l.fetches[m.id] = &call{into: into, done: func(answer []byte, err error) {
					data = answer
					arrived.Done(err)
				}}
			}
			l.mu.Unlock()
			if err == nil {
				err = arrived.Wait(uncancelled)
			}
			return data, err
		},
		reply: func(data []byte, err error) {
			var sent sync.WaitGroup
			f := &outgoing{message: message{kind: kindReply, id: m.id, priority: m.priority, size: len(data)}, data: data, sent: &sent}
			if err != nil {
				f.key = string(backend.EncodeError(err))
			}
			_ = l.post(f) // a worker that is gone needs no reply
			sent.Wait()
		},
	}
}
