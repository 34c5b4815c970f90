package kvstore

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/varflow/varflow/internal/ctxkey"
	"github.com/varflow/varflow/internal/dep"
	"github.com/varflow/varflow/internal/room"
	"github.com/varflow/varflow/vars"
)

// maxKeyBytes bounds a key and a command's name, which travel between the ranks.
const maxKeyBytes = 4000

// key is what a worker keeps of a key from one Init to the next.
type key struct {
	name string

	// callMu gives the ops of the key, and its uses in the negotiation, one order. It guards the fields up to the variables.
	callMu     sync.Mutex
	latest     *entry // of the latest call of Init
	callNames  [verbs]string
	lastPulled dep.Stamp // the write of the latest pull into one tensor
	// Worker 0 chooses a server for a key that is not split, at its first Init. The index is among roles.servers.
	chosenServer int
	hasChosen    bool

	// stored is overwritten by each Init, so it holds the failure of the latest. It guards placed.
	stored vars.Var
	// round is overwritten by each push, so it holds the failure of the latest round.
	round vars.Var
	// pulling keeps a worker to one pull of the key at a time.
	pulling vars.Var

	placed *entry // of the latest Init that has gone to the servers
}

// verb begins the name of an op, and of a use in the negotiation.
type verb int

const (
	verbInit verb = iota
	verbPush
	verbPull
	verbPushPull
	verbs
)

func (v verb) prefix() string { return [...]string{"init ", "push ", "pull ", "pushpull "}[v] }

// callNameLocked keeps the names, since a small call would spend much of its time on making one.
func (k *key) callNameLocked(v verb) string {
	if k.callNames[v] == "" {
		k.callNames[v] = v.prefix() + k.name
	}
	return k.callNames[v]
}

// newLockedKey returns a key that has had no Init.
func newLockedKey(name string) *key {
	k := &key{name: name}
	k.latest = &entry{key: k}
	for _, v := range []*vars.Var{&k.stored, &k.round, &k.pulling} {
		v.SetName(name)
	}
	k.callMu.Lock()
	return k
}

// refusal says why this rank may not make a call under some name at all. Such a call counts as no use of its key.
func (c *core) refusal(name string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refusalLocked(name)
}

func (c *core) refusalLocked(name string) error {
	switch {
	case c.closed:
		return ErrClosed
	case c.rank >= c.workers:
		return errServer
	case len(name) > maxKeyBytes:
		return fmt.Errorf("a key of %d bytes: the limit is %d", len(name), maxKeyBytes)
	}
	return nil
}

// lockedKey is a key whose callMu is held, and what stands in the way of a call on it.
type lockedKey struct {
	*key
	refusal error
	unknown error
}

// lockKey finds a key. If there is none, or the call is refused, it returns one that nothing else knows.
func (c *core) lockKey(name string) lockedKey {
	c.mu.Lock()
	k, refusal := c.keys[name], c.refusalLocked(name)
	c.mu.Unlock()
	if k == nil {
		return lockedKey{newLockedKey(name), refusal, fmt.Errorf("%w %q", ErrUnknownKey, name)}
	}
	k.callMu.Lock()
	return lockedKey{key: k}
}

// lockOrAddKey is lockKey for an Init.
func (c *core) lockOrAddKey(name string) lockedKey {
	c.mu.Lock()
	k, refusal := c.keys[name], c.refusalLocked(name)
	isNew := k == nil
	if isNew {
		k = newLockedKey(name) // It is locked before others can find it, so their calls follow the Init.
	}
	if isNew && refusal == nil {
		c.keys[name] = k
	}
	c.mu.Unlock()
	if !isNew {
		k.callMu.Lock()
	}
	return lockedKey{key: k, refusal: refusal}
}

// sortedKeys returns all keys, in an order that is the same on every worker.
func (c *core) sortedKeys() []*key {
	c.mu.Lock()
	keys := make([]*key, 0, len(c.keys))
	for _, k := range c.keys {
		keys = append(keys, k)
	}
	c.mu.Unlock()
	slices.SortFunc(keys, func(a, b *key) int { return strings.Compare(a.name, b.name) })
	for _, k := range keys { // A new key is locked until the op of its Init has been pushed.
		k.callMu.Lock()
		k.callMu.Unlock() //nolint:staticcheck // The wait is all that is wanted.
	}
	return keys
}

// chooseServerLocked returns worker 0's choice for a key that is not split: the server that has been given the fewest bytes.
func (c *core) chooseServerLocked(e *entry) int {
	k := e.key
	if c.rank == 0 && !k.hasChosen && !e.IsSplit() {
		c.mu.Lock()
		defer c.mu.Unlock()
		k.chosenServer, k.hasChosen = slices.Index(c.loads, slices.Min(c.loads)), true
		c.loads[k.chosenServer] += max(e.bytes, 1)
	}
	return k.chosenServer
}

// awaitRoom waits for room in the engine, and returns a context whose pushes do not. A call does so before it locks its key.
// If it waited under that lock, it would block an op that calls with the same key, and with it the ops that could make room.
func (c *core) awaitRoom(ctx context.Context) context.Context {
	if ctx == nil { // The engine refuses its pushes.
		return nil
	}
	room.Await(ctx, c.engine)
	return ctxkey.OverLimit(ctx)
}
