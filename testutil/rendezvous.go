package testutil

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/varflow/varflow/elastic/rendezvous"
)

// RendezvousFaults are what a [Rendezvous] does wrong by itself. The zero value has none.
type RendezvousFaults struct {
	// Seed picks the faults of the first connection, the second, and so on. It does not repeat the order of goroutines.
	Seed uint64
	// MaxDelay is the longest delay of each Create, and of each delivery of a key or a presence. So the processes learn
	// things in different orders.
	MaxDelay time.Duration
	// FailureRate is the share of Creates and Watches that fail, from 0 to 1. Half of those Creates take effect first.
	FailureRate float64
	// Kills is how many processes are killed at most. Until then, each gets a random lifetime when it connects, with a mean
	// of MeanLifetime.
	Kills        int
	MeanLifetime time.Duration
}

func (f RendezvousFaults) check() error {
	switch {
	case f.MaxDelay < 0 || f.Kills < 0 || f.MeanLifetime < 0:
		return errors.New("MaxDelay, Kills and MeanLifetime cannot be negative")
	case !(f.FailureRate >= 0 && f.FailureRate <= 1):
		return errors.New("FailureRate must be from 0 to 1")
	case f.Kills > 0 && f.MeanLifetime == 0:
		return errors.New("a MeanLifetime must come with Kills")
	}
	return nil
}

// Rendezvous is a rendezvous in memory, for testing an elastic job whose ranks are goroutines. Its methods, and those of its
// processes, never block, and may be called from any goroutine.
type Rendezvous struct {
	faults RendezvousFaults
	url    string

	mu          sync.Mutex // also guards its processes and connections
	keys        map[string][]byte
	presence    map[string]rendezvous.Presence
	connections map[*memoryConnection]bool // those that are not gone
	urls        []string
	down, ended bool
	kills       int
	changed     chan struct{} // closed and replaced at each change
}

const memoryScheme = "memory"

var (
	registerMemory sync.Once
	memoryURLCount atomic.Int64
	// memoryURLs maps a URL to a function that returns the process which connects through it.
	memoryURLs sync.Map
)

// NewRendezvous returns an empty rendezvous. When the test ends, it kills the processes that are left.
func NewRendezvous(tb testing.TB, faults RendezvousFaults) *Rendezvous {
	tb.Helper()
	if err := faults.check(); err != nil {
		tb.Fatalf("the faults are %+v: %v", faults, err)
	}
	registerMemory.Do(func() { rendezvous.Register(memoryScheme, rendezvous.Driver{Open: openMemory}) })
	r := &Rendezvous{
		faults: faults, keys: map[string][]byte{}, presence: map[string]rendezvous.Presence{},
		connections: map[*memoryConnection]bool{}, changed: make(chan struct{}),
	}
	r.url = r.addURL(func() *RendezvousProcess { return &RendezvousProcess{r: r} })
	tb.Cleanup(r.end)
	return r
}

func openMemory(ctx context.Context, url string, cfg rendezvous.Config) (rendezvous.Rendezvous, error) {
	process, ok := memoryURLs.Load(url)
	if !ok {
		return nil, fmt.Errorf("testutil: no rendezvous is at %s: it lasts only for its test, and reaches no other process", url)
	}
	return process.(func() *RendezvousProcess)().connect(ctx, cfg)
}

func (r *Rendezvous) addURL(process func() *RendezvousProcess) string {
	url := fmt.Sprintf("%s://%d", memoryScheme, memoryURLCount.Add(1))
	r.change(func() {
		if !r.ended {
			r.urls = append(r.urls, url)
			memoryURLs.Store(url, process)
		}
	})
	return url
}

func (r *Rendezvous) end() {
	r.change(func() {
		r.ended = true
		for _, url := range r.urls {
			memoryURLs.Delete(url)
		}
		for c := range r.connections {
			c.process.killLocked()
		}
	})
}

// change runs f under the lock, and makes all waits look again.
func (r *Rendezvous) change(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
	r.wakeLocked()
}

func (r *Rendezvous) wakeLocked() {
	close(r.changed)
	r.changed = make(chan struct{})
}

// waitLocked gives up the lock until something changes, ctx ends, or the alarm rings, which may be nil.
func (r *Rendezvous) waitLocked(ctx context.Context, alarm <-chan time.Time) {
	changed := r.changed
	r.mu.Unlock()
	defer r.mu.Lock()
	select {
	case <-changed:
	case <-ctx.Done():
	case <-alarm:
	}
}

// URL is for any number of processes. Each connection through it is a process of its own.
func (r *Rendezvous) URL() string { return r.url }

// SetDown begins or ends an outage for all processes. Their calls fail, Open waits, and nobody's presence changes by it.
func (r *Rendezvous) SetDown(down bool) { r.change(func() { r.down = down }) }

// RendezvousProcess stands for one process of a job, which a test can kill or cut off. That touches only its connections
// to the rendezvous, and not those to other ranks.
type RendezvousProcess struct {
	r              *Rendezvous
	url            string
	killed, cutOff bool
}

// NewProcess returns a process that has not connected yet.
func (r *Rendezvous) NewProcess() *RendezvousProcess {
	p := &RendezvousProcess{r: r}
	p.url = r.addURL(func() *RendezvousProcess { return p })
	return p
}

// URL names the rendezvous for this process. All connections through it share the process's fate.
func (p *RendezvousProcess) URL() string { return p.url }

// Kill makes the process Gone at once, and for good. Its calls fail with [rendezvous.ErrGone], also those that are waiting,
// and Open if it has not connected yet.
func (p *RendezvousProcess) Kill() { p.r.change(p.killLocked) }

func (p *RendezvousProcess) killLocked() {
	p.killed = true
	p.eachConnectionLocked((*memoryConnection).endLocked)
}

// CutOff is an outage for this process alone. The others see it as Silent after its time-out.
func (p *RendezvousProcess) CutOff() {
	p.r.change(func() {
		p.cutOff = true
		p.eachConnectionLocked((*memoryConnection).stopHeartbeatLocked)
	})
}

// Reconnect undoes CutOff. The process is Present again, and learns what it has missed.
func (p *RendezvousProcess) Reconnect() {
	p.r.change(func() {
		p.cutOff = false
		p.eachConnectionLocked((*memoryConnection).resumeHeartbeatLocked)
	})
}

func (p *RendezvousProcess) eachConnectionLocked(f func(*memoryConnection)) {
	for c := range p.r.connections {
		if c.process == p {
			f(c)
		}
	}
}

// obstacleLocked returns why the process cannot reach the rendezvous, or nil.
func (p *RendezvousProcess) obstacleLocked() error {
	switch {
	case p.killed || p.r.ended:
		return fmt.Errorf("testutil: the process has been killed: %w", rendezvous.ErrGone)
	case p.cutOff:
		return errors.New("testutil: the process is cut off from the rendezvous")
	case p.r.down:
		return errors.New("testutil: the rendezvous is down")
	}
	return nil
}

// awaitReachLocked waits for the end of an outage.
func (p *RendezvousProcess) awaitReachLocked(ctx context.Context) error {
	for {
		obstacle := p.obstacleLocked()
		if obstacle == nil || errors.Is(obstacle, rendezvous.ErrGone) {
			return obstacle
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%w: %w", obstacle, context.Cause(ctx))
		}
		p.r.waitLocked(ctx, nil)
	}
}
