package tcp

import (
	"crypto/sha256"
	"encoding/binary"
	"net"
	"sync"
	"time"
)

// family is what one rank's ends of a group and of all its splits share: the listener and the credentials. It lasts until
// the last of them is closed. Their monitors share the control connections in the same way.
type family struct {
	credentials *credentials
	peerTimeout time.Duration  // the shortest of all ranks, since it also sets the pace of their heartbeats
	startup     *expectedConns // the connections of the first group
	acceptor    *acceptor

	mu     sync.Mutex
	groups map[uint64]*end // the open ones, by id
}

// firstGroupID is the id of the group that Open returns.
const firstGroupID = 0

// splitID returns the id of the groups that a parent's n-th call of Split makes. Every rank works it out for itself.
// The groups of one call have no rank in common, so they can have the same id.
func splitID(parent, n uint64) uint64 {
	input := binary.LittleEndian.AppendUint64(nil, parent)
	input = binary.LittleEndian.AppendUint64(input, n)
	sum := sha256.Sum256(input)
	return binary.LittleEndian.Uint64(sum[:])
}

func (f *family) addFirst(e *end) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.groups[e.id] = e
}

// addSplit makes the child's notices and connections reach it. It fails if the parent is closed. Otherwise the lock
// keeps the parent in the family, and so the listener open, until the child is there too.
func (f *family) addSplit(parent, child *end, ranks []int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := parent.monitor.Split(&child.monitor, child.id, ranks, child.changed); err != nil {
		return err
	}
	f.groups[child.id] = child
	return nil
}

// remove forgets a closed group, and closes the family after the last.
func (f *family) remove(e *end) {
	f.mu.Lock()
	delete(f.groups, e.id)
	last := len(f.groups) == 0
	f.mu.Unlock()
	if last {
		f.close()
	}
}

func (f *family) close() {
	f.acceptor.close()
	f.startup.discard()
}

// claim is the listener's claimFunc.
func (f *family) claim(id connID) func(net.Conn) {
	if id.Group == firstGroupID {
		return f.startup.claim(id)
	}
	f.mu.Lock()
	e := f.groups[id.Group]
	f.mu.Unlock()
	if e == nil || id.Channel != dataChannel || id.Listener != uint32(e.job.Rank) {
		return nil
	}
	if id.Rank <= uint32(e.job.Rank) || id.Rank >= uint32(e.job.Size) {
		return nil
	}
	link := &e.peers[id.Rank].link
	if !link.beginHandshake(nil) {
		return nil
	}
	return link.endHandshake
}
