package agree

import (
	"fmt"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/tensor"
)

// pair is what a team of two has beyond a machine: its transfers, which travel on its link.
//
// Both ranks number the transfers of each direction in the order of their decisions. The sender cuts them into pieces, so
// that neither an urgent transfer nor a message waits for a long one. A receive has its memory before any piece of it is
// sent, so the reader never waits for its own rank.
//
// Only the writer ends sends, and only the reader ends receives, so no call ends while the link has its memory.
type pair[T any] struct {
	peer int
	// The suffixes keep the names of the two directions apart, and say in logs which is meant.
	sendSuffix, receiveSuffix string

	sendsDecided, receivesDecided int

	unsent   priorityQueue[Call[T]]
	inFrame  []*Call[T]       // sends whose last pieces are in the frame that is being written
	receives map[int]*Call[T] // by number
	expected []expectedPiece[T]
}

// pieceBytes is the most data in one frame, and so the most that an urgent transfer or a message waits for.
const pieceBytes = 1 << 20

// expectedPiece follows the frame that is being read.
type expectedPiece[T any] struct {
	into tensor.Buffer
	last *Call[T] // the receive that it completes, if any
}

func (p *pair[T]) transferring() bool { return !p.unsent.empty() || len(p.inFrame)+len(p.receives) > 0 }

// BeginSend is Begin for a call that meets the BeginReceive of one other rank.
func (n *Negotiator[T]) BeginSend(name string, to int) (*Call[T], error) {
	return n.beginInPair(name, to, true)
}

// BeginReceive is the other side of BeginSend.
func (n *Negotiator[T]) BeginReceive(name string, from int) (*Call[T], error) {
	return n.beginInPair(name, from, false)
}

func (n *Negotiator[T]) beginInPair(name string, peer int, sends bool) (*Call[T], error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.state != running {
		if n.state == joined && n.join == nil {
			n.stayJoinedLocked(peer)
		}
		return n.refuseLocked()
	}
	if n.pairs[peer] == nil && n.all.failure == nil {
		// The peer starts its side of the pair with its own first call, or on hearing this. Only a side that has started can
		// say that it has joined or closed, or be kept in step when it is late.
		n.all.signal(setOf(n.all.towards(peer)), introduction{from: n.Rank(), to: peer})
		n.flushLocked(n.all)
	}
	t := n.pairLocked(peer)
	suffix := t.pair.receiveSuffix
	if sends {
		suffix = t.pair.sendSuffix
	}
	c := n.beginLocked(t, name+suffix)
	c.sends = sends
	return c, nil
}

// stayJoinedLocked is for a rank whose join has failed, and which so refuses its calls. The peer must hear that, or it would
// wait for them.
func (n *Negotiator[T]) stayJoinedLocked(peer int) {
	if t := n.pairLocked(peer); t.failure == nil {
		t.join()
		n.flushLocked(t)
	}
}

// pairLocked returns the team of this rank and a peer, which it starts if need be.
func (n *Negotiator[T]) pairLocked(peer int) *team[T] {
	if t := n.pairs[peer]; t != nil || n.state == closed {
		return t
	}
	t := n.startTeam(placeInPair(n.Rank(), peer), n.pairGroup, &n.writers)
	t.pair = &pair[T]{
		peer: peer, sendSuffix: fmt.Sprint(" from rank ", n.Rank()), receiveSuffix: fmt.Sprint(" from rank ", peer), receives: map[int]*Call[T]{},
	}
	t.log = n.newLog(n.flight.recorder.Pair(n.Rank(), peer), flight.Pair, keptCallsOfPair)
	t.transfers, t.streams = t.pair, true
	n.pairs[peer] = t
	if n.all.joining {
		n.joinTeamLocked(t)
	}
	if n.state == closing {
		t.closeOwnCalls()
	}
	n.flushLocked(t)
	return t
}

// acceptInPairLocked starts the transfers of a batch, and ends the calls that have none.
func (n *Negotiator[T]) acceptInPairLocked(t *team[T], decisions []Decision[T]) {
	t.meter.Advance()
	for i := range decisions {
		d := &decisions[i]
		err := n.cfg.verdict(d, n.Rank())
		if err == nil && d.Joined > 0 {
			err = n.joinedErrorLocked(t.pair, d)
		}
		n.noteDecisionLocked(d)
		n.logDecisionLocked(t, d, err)
		switch {
		case d.Name == JoinName:
			n.leaveJoinLocked(t, nil) // if it fails here, it does so among all ranks too
		case d.Call == nil:
		case err != nil:
			n.endLocked(d.Call, err)
		case d.Call.data.Len() == 0:
			n.tellAgreed(d)
			n.endLocked(d.Call, nil)
		default:
			n.tellAgreed(d)
			t.startTransfer(d.Call, d.Priority)
		}
	}
	t.reuse(decisions)
}

// joinedErrorLocked is the error of a use in a pair of which one rank has joined.
func (n *Negotiator[T]) joinedErrorLocked(p *pair[T], d *Decision[T]) error {
	joiner := p.peer
	if d.Call == nil {
		joiner = n.Rank()
	}
	err := fmt.Errorf("%w: it has joined", collective.ErrMismatch)
	if n.all.failure != nil {
		// A rank whose join has failed stays joined, so the program may be right, and this the real cause.
		err = fmt.Errorf("%w, and the join cannot end: %w", err, n.all.failure)
	}
	return &backend.RankError{Rank: joiner, Err: err}
}

func (t *team[T]) startTransfer(c *Call[T], priority int) {
	p := t.pair
	if !c.sends {
		c.transfer = p.receivesDecided
		p.receivesDecided++
		p.receives[c.transfer] = c
		return
	}
	c.transfer = p.sendsDecided
	p.sendsDecided++
	p.unsent.push(c, priority)
	t.wakeWriters()
}

// addPieces fills a frame with the next bytes of the most urgent sends.
func (p *pair[T]) addPieces(end *linkEnd, f *Frame) {
	for room := pieceBytes; room > 0 && !p.unsent.empty(); {
		c := p.unsent.peek()
		next := c.takeData(min(room, c.data.Len()))
		room -= next.Len()
		end.encoder.addPiece(piece{transfer: c.transfer, bytes: next.Len()})
		f.Payloads = append(f.Payloads, next)
		if c.data.Len() == 0 {
			p.unsent.drop()
			p.inFrame = append(p.inFrame, c)
		}
	}
	if !p.unsent.empty() {
		end.Wake()
	}
}

// takeData returns the next bytes that a call has to move.
func (c *Call[T]) takeData(size int) tensor.Buffer {
	next := c.data.Slice(0, size)
	c.data = c.data.Slice(size, c.data.Len())
	return next
}

// piecesSent ends the sends that a frame has completed.
func (n *Negotiator[T]) piecesSent(t *team[T], err error) {
	if err != nil && !backend.BlameOf(err).Lost {
		n.abort(err) // or the user might hear of it and close, and the other ranks would learn only of that
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	t.meter.Advance()
	n.noteFailureLocked(err)
	n.endSendsInFrameLocked(t.pair, err)
	n.leaveIfDoneLocked()
}

func (n *Negotiator[T]) endSendsInFrameLocked(p *pair[T], err error) {
	for _, c := range p.inFrame {
		n.endLocked(c, err)
	}
	clear(p.inFrame)
	p.inFrame = p.inFrame[:0]
}

// failSendsLocked is for a writer that has ended.
func (n *Negotiator[T]) failSendsLocked(t *team[T]) {
	p := t.pair
	n.endSendsInFrameLocked(p, t.failure)
	for ; !p.unsent.empty(); p.unsent.drop() {
		n.endLocked(p.unsent.peek(), t.failure)
	}
	n.leaveIfDoneLocked()
}

// expect finds the memory for a piece that a frame announces.
func (p *pair[T]) expect(next piece) error {
	c := p.receives[next.transfer]
	if c == nil || next.bytes > c.data.Len() {
		return fmt.Errorf("rank %d sent %d bytes that no receive expects: %w", p.peer, next.bytes, wire.ErrMalformed)
	}
	e := expectedPiece[T]{into: c.takeData(next.bytes)}
	if c.data.Len() == 0 {
		e.last = c
	}
	p.expected = append(p.expected, e)
	return nil
}

// readPieces reads what follows a frame, and ends the receives that it completes. Only the reader uses pair.expected.
func (n *Negotiator[T]) readPieces(t *team[T], end *linkEnd) error {
	p := t.pair
	for _, e := range p.expected {
		if err := end.ReadPayload(e.into); err != nil {
			return err
		}
		t.meter.Advance()
		if e.last != nil {
			n.received(p, e.last)
		}
	}
	clear(p.expected)
	p.expected = p.expected[:0]
	return nil
}

func (n *Negotiator[T]) received(p *pair[T], c *Call[T]) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(p.receives, c.transfer)
	n.endLocked(c, nil)
	n.leaveIfDoneLocked()
}

// failReceivesLocked is for a reader that has ended.
func (n *Negotiator[T]) failReceivesLocked(t *team[T]) {
	for _, c := range t.pair.receives {
		n.endLocked(c, t.failure)
	}
	t.pair.receives, t.pair.expected = nil, nil
	n.leaveIfDoneLocked()
}

func (p *pair[T]) transferNames() (names []string) {
	for _, c := range p.inFrame {
		names = append(names, c.name.text)
	}
	if !p.unsent.empty() {
		names = append(names, p.unsent.peek().name.text)
	}
	for _, c := range p.receives {
		names = append(names, c.name.text)
	}
	return names
}
