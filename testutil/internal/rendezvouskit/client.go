package rendezvouskit

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/varflow/varflow/elastic/rendezvous"
)

const (
	// longTimeout is for the processes that must never be Silent, however busy the machine is.
	longTimeout = 30 * time.Second
	retryPause  = time.Millisecond
)

var presenceNames = map[rendezvous.Presence]string{rendezvous.Present: "Present", rendezvous.Silent: "Silent", rendezvous.Gone: "Gone"}

// client is a connection, with all that it has been told. It checks the rules that hold for every call, and scribbles on
// every buffer that is its own again.
type client struct {
	*run
	id         string
	connection rendezvous.Rendezvous
	closeOnce  sync.Once
	keys       map[string][]byte
	presence   map[string]rendezvous.Presence
}

func (r *run) open(id string) *client { return r.openAt(r.URL, id, longTimeout) }

func (r *run) openAt(url, id string, timeout time.Duration) *client {
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel() // the context bounds only the opening
	connection, err := rendezvous.Open(ctx, url, rendezvous.Config{ProcessID: id, PeerTimeout: timeout})
	r.require(err == nil, "%s cannot open the rendezvous: %w", id, err)
	c := &client{run: r, id: id, connection: connection, keys: map[string][]byte{}, presence: map[string]rendezvous.Presence{}}
	r.atEnd(c.close)
	return c
}

func (c *client) close() {
	c.closeOnce.Do(func() {
		err := c.connection.Close()
		c.require(err == nil, "%s cannot close: %w", c.id, err)
	})
}

// retry makes a call until it succeeds or ctx ends, and returns its last error.
func (c *client) retry(ctx context.Context, call func() error) error {
	for {
		err := call()
		c.require(!errors.Is(err, rendezvous.ErrGone), "%s lives, but its call has failed with ErrGone: %w", c.id, err)
		if err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(retryPause)
	}
}

func (c *client) create(key string, value []byte) {
	err := c.retry(c.ctx, func() error {
		lent := bytes.Clone(value)
		defer clear(lent)
		return c.connection.Create(c.ctx, key, lent)
	})
	c.require(err == nil, "%s cannot create %s: %w", c.id, key, err)
}

// watch takes in one success of Watch, unless ctx ends first.
func (c *client) watch(ctx context.Context) error {
	var changes rendezvous.Changes
	err := c.retry(ctx, func() (err error) {
		changes, err = c.connection.Watch(ctx)
		return err
	})
	if err != nil {
		return err
	}
	c.require(len(changes.Keys)+len(changes.Processes) > 0, "Watch has returned nothing to %s, and no error", c.id)
	for key, value := range changes.Keys {
		_, known := c.keys[key]
		c.require(!known, "Watch has returned the key %s to %s twice", key, c.id)
		c.keys[key] = bytes.Clone(value)
		clear(value)
	}
	for id, presence := range changes.Processes {
		c.require(presenceNames[presence] != "", "%s is told that %s has the presence %d, which is none", c.id, id, presence)
		c.require(c.presence[id] != rendezvous.Gone, "%s is told that %s is %s, but Gone is final", c.id, id, presenceNames[presence])
		c.presence[id] = presence
	}
	clear(changes.Keys)
	clear(changes.Processes)
	return nil
}

// await watches until done, which is asked after each change.
func (c *client) await(what string, done func() bool) {
	for !done() {
		err := c.watch(c.ctx)
		c.require(err == nil && c.ctx.Err() == nil, "%s has waited in vain for %s: %w", c.id, what, errors.Join(err, c.ctx.Err()))
	}
}

// watchFor watches for some time, and calls check after each change.
func (c *client) watchFor(d time.Duration, check func()) {
	ctx, cancel := context.WithTimeout(c.ctx, d)
	defer cancel()
	for c.watch(ctx) == nil && ctx.Err() == nil {
		check()
	}
	check()
}

func (c *client) awaitKey(key string) []byte {
	c.await("the key "+key, func() bool {
		_, known := c.keys[key]
		return known
	})
	return c.keys[key]
}

func (c *client) expectKey(key string, want []byte) {
	got := c.awaitKey(key)
	c.require(bytes.Equal(got, want), "%s has the value %.20q (%d bytes) for %s: want %.20q (%d bytes)",
		c.id, got, len(got), key, want, len(want))
}

func (c *client) awaitPresence(id string, want rendezvous.Presence) {
	c.await(id+" to be "+presenceNames[want], func() bool { return c.presence[id] == want })
}

func (c *client) requirePresence(id string, want rendezvous.Presence, reason string) {
	c.require(c.presence[id] == want, "%s sees %s as %q: want %s, since %s",
		c.id, id, presenceNames[c.presence[id]], presenceNames[want], reason)
}

// watchFirst makes a new client's first call of Watch.
func (c *client) watchFirst() *client {
	err := c.watch(c.ctx)
	c.require(err == nil, "the first Watch of %s has not returned at once: %w", c.id, err)
	c.requirePresence(c.id, rendezvous.Present, "a first Watch has the process itself")
	return c
}
