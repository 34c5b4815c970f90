package mesh

import (
	"errors"
	"fmt"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/tensor"
)

// read handles the peer's messages until the link fails.
func (l *link) read() {
	err := agree.ErrGoexit
	defer func() {
		if !backend.BlameOf(err).Lost {
			l.mesh.cfg.Group.Abort(err)
		}
		l.mesh.recordEnd(err)
		l.mesh.noteEnd(l.peer, err) // so that whoever hears from a call finds the peer among the dead
		l.fail(err)
		l.mesh.linkEnded(l.peer, err)
	}()
	var coder protocol.Coder
	receive := l.receive
	err = l.frames.Read(func(head []byte) error {
		l.heard.Add(1)
		return coder.Parse(head, receive)
	})
}

func (l *link) receive(message protocol.Message) error {
	switch m := message.(type) {
	case *protocol.Request:
		l.receiveRequest(m)
	case *protocol.Fetch:
		return l.receiveFetch(m)
	case *protocol.BodyPiece:
		return l.receiveBodyPiece(m)
	case *protocol.Reply:
		return l.receiveReply(m)
	case *protocol.AnswerPiece:
		return l.receiveAnswerPiece(m)
	case *protocol.Failure:
		return l.receiveFailure(m)
	case *protocol.Ping:
		l.post(&protocol.Pong{})
	case *protocol.Pong: // Any frame is a sign of life.
	default:
		return l.mesh.receiveNews(l.peer, message)
	}
	return nil
}

func (l *link) malformed(what string) error {
	return fmt.Errorf("rank %d sent %s that fits no request: %w", l.peer, what, wire.ErrMalformed)
}

func (l *link) receiveRequest(m *protocol.Request) {
	r := Incoming{Rank: l.peer, Priority: m.Priority, Ask: m.Ask, Size: m.Body.Size, link: l, id: m.ID}
	if m.Body.IsInline() && r.Size > 0 {
		r.Body = tensor.NewBuffer(tensor.U8, r.Size).Bytes()
		copy(r.Body, m.Body.Inline)
	}
	l.mesh.cfg.Server.Serve(r)
}

func (l *link) receiveFetch(m *protocol.Fetch) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.calls[m.ID]
	if c == nil || m.Size == 0 || m.From+m.Size > len(c.Body) {
		return l.malformed("a fetch")
	}
	c.sending.Add(1)
	l.streamLocked(&stream{id: m.ID, data: c.Body[m.From:][:m.Size], sent: c.sending.Done}, c.Priority)
	return nil
}

func (l *link) receiveBodyPiece(m *protocol.BodyPiece) error {
	l.mu.Lock()
	f := l.fetches[m.ID]
	l.mu.Unlock()
	if f == nil || m.Size > len(f.into) {
		return l.malformed("a piece")
	}
	if err := l.frames.ReadPayload(tensor.BufferOf(f.into[:m.Size])); err != nil {
		return err
	}
	f.into = f.into[m.Size:]
	if len(f.into) == 0 {
		l.mu.Lock()
		delete(l.fetches, m.ID)
		l.mu.Unlock()
		f.done(nil)
	}
	return nil
}

// answeredCall returns the call that the server has answered, or nil.
//
// It waits for the sends of the body, whose memory the answer may share. The server has had all that it has fetched, and
// a piece is the end of its frame, so those sends need nothing more from either rank.
func (l *link) answeredCall(id int) *Outgoing {
	l.mu.Lock()
	c := l.calls[id]
	l.mu.Unlock()
	if c != nil {
		c.sending.Wait()
	}
	return c
}

func (l *link) endCall(id int, c *Outgoing, err error) {
	l.mu.Lock()
	delete(l.calls, id)
	l.mu.Unlock()
	c.Done(err)
}

func (l *link) receiveReply(m *protocol.Reply) error {
	c := l.answeredCall(m.ID)
	if c == nil {
		return l.malformed("a reply")
	}
	if err := c.prepareAnswer(m.Answer.Size); err != nil {
		return err
	}
	if m.Answer.IsInline() {
		copy(c.Answer, m.Answer.Inline)
		l.endCall(m.ID, c, nil)
	} else {
		c.unanswered = c.Answer
	}
	return nil
}

func (l *link) receiveAnswerPiece(m *protocol.AnswerPiece) error {
	c := l.answeredCall(m.ID)
	if c == nil || m.Size > len(c.unanswered) {
		return l.malformed("a piece")
	}
	if err := l.frames.ReadPayload(tensor.BufferOf(c.unanswered[:m.Size])); err != nil {
		return err
	}
	c.unanswered = c.unanswered[m.Size:]
	if len(c.unanswered) == 0 {
		l.endCall(m.ID, c, nil)
	}
	return nil
}

func (l *link) receiveFailure(m *protocol.Failure) error {
	c := l.answeredCall(m.ID)
	if c == nil {
		return l.malformed("a failure")
	}
	l.endCall(m.ID, c, failureOfServer(l.peer, decode(m.Cause)))
	return nil
}

// failureOfServer keeps a server from taking the blame for a lost worker that it reports.
func failureOfServer(server int, err error) error {
	_, named := errors.AsType[*collective.RankError](err)
	if named && backend.BlameOf(err).Lost {
		return err
	}
	return &collective.RankError{Rank: server, Err: err}
}
