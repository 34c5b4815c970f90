package goroutine

import "sync"

// Group owns goroutines. Unlike a WaitGroup, it may start one while it is being awaited, as a push that races with
// Close does. The zero value is empty.
type Group struct {
	mu    sync.Mutex
	count int
	empty chan struct{} // made by a waiter, closed when count reaches zero
}

// Go runs fn on a new goroutine.
func (g *Group) Go(fn func()) {
	g.mu.Lock()
	g.count++
	g.mu.Unlock()
	go func() {
		defer g.leave()
		fn()
	}()
}

func (g *Group) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.count--
	if g.count == 0 && g.empty != nil {
		close(g.empty)
		g.empty = nil
	}
}

// Wait returns once the group has no goroutine.
func (g *Group) Wait() {
	g.mu.Lock()
	if g.count > 0 && g.empty == nil {
		g.empty = make(chan struct{})
	}
	empty := g.empty
	g.mu.Unlock()
	if empty != nil {
		<-empty
	}
}
