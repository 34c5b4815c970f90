package testutil

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/varflow/varflow/elastic/rendezvous"
)

var (
	errInjectedOutage   = errors.New("testutil: the call has failed by RendezvousFaults.FailureRate")
	errConnectionClosed = errors.New("testutil: the connection is closed")
)

// memoryConnection is a connection to a Rendezvous, whose mutex guards it.
type memoryConnection struct {
	r       *Rendezvous
	process *RendezvousProcess
	cfg     rendezvous.Config
	random  *rand.Rand

	// These say when Watch may return a key, or a process's presence. It returns the presence of that moment, so a
	// delay never makes one go backwards.
	dueKeys, dueProcesses map[string]time.Time

	closed         bool
	silence, death *time.Timer
}

func (p *RendezvousProcess) connect(ctx context.Context, cfg rendezvous.Config) (rendezvous.Rendezvous, error) {
	r := p.r
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := p.awaitReachLocked(ctx); err != nil {
		return nil, err
	}
	if r.presence[cfg.ProcessID] != 0 {
		return nil, fmt.Errorf("testutil: another connection has had the id %q", cfg.ProcessID)
	}
	c := &memoryConnection{
		r: r, process: p, cfg: cfg, random: rand.New(rand.NewPCG(r.faults.Seed, uint64(len(r.presence)))),
		dueKeys: map[string]time.Time{}, dueProcesses: map[string]time.Time{},
	}
	c.setPresenceLocked(rendezvous.Present)
	for key := range r.keys {
		c.dueKeys[key] = time.Time{}
	}
	for id := range r.presence {
		c.dueProcesses[id] = time.Time{}
	}
	r.connections[c] = true
	if r.kills < r.faults.Kills {
		c.death = time.AfterFunc(time.Duration(min(c.random.ExpFloat64()*float64(r.faults.MeanLifetime), 1<<62)), c.die)
	}
	return c, nil
}

// die is the end of a seeded lifetime.
func (c *memoryConnection) die() {
	c.r.change(func() {
		if !c.closed && c.r.connections[c] && c.r.kills < c.r.faults.Kills {
			c.r.kills++
			c.process.killLocked()
		}
	})
}

func (c *memoryConnection) delayLocked() time.Duration {
	return time.Duration(c.random.Float64() * float64(c.r.faults.MaxDelay))
}

func (c *memoryConnection) failsLocked() bool { return c.random.Float64() < c.r.faults.FailureRate }

func (c *memoryConnection) setPresenceLocked(presence rendezvous.Presence) {
	id := c.cfg.ProcessID
	if old := c.r.presence[id]; old == presence || old == rendezvous.Gone {
		return
	}
	c.r.presence[id] = presence
	for other := range c.r.connections {
		if _, isDue := other.dueProcesses[id]; !isDue {
			other.dueProcesses[id] = time.Now().Add(other.delayLocked())
		}
	}
	c.r.wakeLocked()
}

func (c *memoryConnection) stopHeartbeatLocked() {
	if c.silence != nil {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(c.cfg.PeerTimeout, func() {
		c.r.change(func() {
			if c.silence == timer {
				c.setPresenceLocked(rendezvous.Silent)
			}
		})
	})
	c.silence = timer
}

func (c *memoryConnection) resumeHeartbeatLocked() {
	if c.silence != nil && !c.closed {
		c.silence.Stop()
		c.silence = nil
		c.setPresenceLocked(rendezvous.Present)
	}
}

// endLocked makes the connection's process Gone.
func (c *memoryConnection) endLocked() {
	delete(c.r.connections, c)
	c.dueKeys, c.dueProcesses = nil, nil
	for _, timer := range []*time.Timer{c.silence, c.death} {
		if timer != nil {
			timer.Stop()
		}
	}
	c.setPresenceLocked(rendezvous.Gone)
}

func (c *memoryConnection) obstacleLocked(ctx context.Context) error {
	obstacle := c.process.obstacleLocked()
	switch {
	case errors.Is(obstacle, rendezvous.ErrGone):
		return obstacle
	case c.closed:
		return errConnectionClosed
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return obstacle
}

func (c *memoryConnection) Create(ctx context.Context, key string, value []byte) error {
	c.r.mu.Lock()
	defer c.r.mu.Unlock()
	due := time.Now().Add(c.delayLocked())
	for c.obstacleLocked(ctx) == nil && time.Now().Before(due) {
		c.r.waitLocked(ctx, time.After(time.Until(due)))
	}
	if err := c.obstacleLocked(ctx); err != nil {
		return err
	}
	fails := c.failsLocked()
	takesEffect := !fails || c.random.IntN(2) == 0
	if takesEffect && c.r.keys[key] == nil {
		c.r.keys[key] = bytes.Clone(value)
		for other := range c.r.connections {
			other.dueKeys[key] = time.Now().Add(other.delayLocked())
		}
		c.r.wakeLocked()
	}
	if fails {
		return errInjectedOutage
	}
	return nil
}

func (c *memoryConnection) Watch(ctx context.Context) (rendezvous.Changes, error) {
	c.r.mu.Lock()
	defer c.r.mu.Unlock()
	fails := c.failsLocked()
	for {
		if err := c.obstacleLocked(ctx); err != nil {
			return rendezvous.Changes{}, err
		}
		if fails {
			return rendezvous.Changes{}, errInjectedOutage
		}
		changes := rendezvous.Changes{Keys: map[string][]byte{}, Processes: map[string]rendezvous.Presence{}}
		nextKey := takeDue(c.dueKeys, func(key string) { changes.Keys[key] = bytes.Clone(c.r.keys[key]) })
		nextProcess := takeDue(c.dueProcesses, func(id string) { changes.Processes[id] = c.r.presence[id] })
		if len(changes.Keys)+len(changes.Processes) > 0 {
			return changes, nil
		}
		var alarm <-chan time.Time
		if len(c.dueKeys)+len(c.dueProcesses) > 0 {
			alarm = time.After(min(nextKey, nextProcess))
		}
		c.r.waitLocked(ctx, alarm)
	}
}

// takeDue removes the names whose time has come, and returns how long it is until the next.
func takeDue(due map[string]time.Time, take func(name string)) (next time.Duration) {
	now := time.Now()
	next = 1 << 62
	for name, at := range due {
		if at.After(now) {
			next = min(next, at.Sub(now))
		} else {
			take(name)
			delete(due, name)
		}
	}
	return next
}

func (c *memoryConnection) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), c.cfg.PeerTimeout)
	defer cancel()
	c.r.mu.Lock()
	defer c.r.mu.Unlock()
	if c.closed {
		return nil
	}
	err := c.process.awaitReachLocked(ctx)
	c.closed = true
	if err != nil && !errors.Is(err, rendezvous.ErrGone) {
		c.setPresenceLocked(rendezvous.Silent)
		return err
	}
	c.endLocked()
	return nil
}
