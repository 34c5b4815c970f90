package kvstore

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/varflow/varflow/vars"
)

// maxKeyBytes bounds a key and a command's name, which travel between the ranks.
const maxKeyBytes = 4000

// key is what a worker has of a key that outlives its Inits. An entry lasts from one Init to the next.
type key struct {
	name string

	// callMu gives the ops of the key, and its uses in the negotiation, one order. It guards the fields up to the variables.
	callMu    sync.Mutex
	latest    *entry // of the latest call of Init
	callNames [verbs]string
	// Worker 0 chooses a server for a key that is not split, at its first Init. The index is among roles.servers.
	chosenServer int
	hasChosen    bool

	// initVar is overwritten by each Init, so it holds the failure of the latest. It guards placed.
	initVar vars.Var
	// roundVar is overwritten by each push, so it holds the failure of the latest round.
	roundVar vars.Var
	// pullVar keeps a worker to one pull of the key at a time.
	pullVar vars.Var

	placed *entry // of the latest Init that has gone to the servers
}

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
	for _, v := range []*vars.Var{&k.initVar, &k.roundVar, &k.pullVar} {
		v.SetName(name)
	}
	k.callMu.Lock()
	return k
}

// checkOpen says why this rank may make no call at all.
func (c *core) checkOpen() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.checkOpenLocked()
}

func (c *core) checkOpenLocked() error {
	switch {
	case c.closed:
		return ErrClosed
	case c.rank >= c.workers:
		return errServer
	}
	return nil
}

// checkLength is for a key or a command's name.
func checkLength(what, name string) error {
	if len(name) > maxKeyBytes {
		return fmt.Errorf("%s of %d bytes: the limit is %d", what, len(name), maxKeyBytes)
	}
	return nil
}

// lockedKey is a key whose callMu is held, and what stands in the way of a call on it.
type lockedKey struct {
	*key
	// refusal makes the call no use of the key. With unknown it is one, and so fails the other workers' too.
	refusal, unknown error
}

// lockKey finds a key. If there is none, it returns one that nothing else knows.
func (c *core) lockKey(name string) lockedKey {
	c.mu.Lock()
	k, refusal := c.keys[name], cmp.Or(c.checkOpenLocked(), checkLength("a key", name))
	c.mu.Unlock()
	if k == nil {
		return lockedKey{newLockedKey(name), refusal, fmt.Errorf("%w %q", ErrUnknownKey, name)}
	}
	k.callMu.Lock()
	return lockedKey{key: k, refusal: refusal}
}

// lockOrAddKey is lockKey for an Init.
func (c *core) lockOrAddKey(name string) lockedKey {
	c.mu.Lock()
	k, refusal := c.keys[name], cmp.Or(c.checkOpenLocked(), checkLength("a key", name))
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

// sortedKeys returns all keys, in an order that is the same on every worker. It waits for the calls that are being made.
func (c *core) sortedKeys() ([]*key, error) {
	c.mu.Lock()
	err := c.checkOpenLocked()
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
	return keys, err
}
