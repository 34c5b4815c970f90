package engine

import "sync"

// crew owns an engine's goroutines. Unlike a WaitGroup, it may start one while it is being awaited, as a push that
// races with Close does.
type crew struct {
	mu    sync.Mutex
	count int
	gone  chan struct{} // made by a waiter, closed when count reaches zero
}

func (c *crew) spawn(fn func()) {
	c.mu.Lock()
	c.count++
	c.mu.Unlock()
	go func() {
		defer c.leave()
		fn()
	}()
}

func (c *crew) leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.count--; c.count == 0 && c.gone != nil {
		close(c.gone)
		c.gone = nil
	}
}

func (c *crew) wait() {
	c.mu.Lock()
	if c.count > 0 && c.gone == nil {
		c.gone = make(chan struct{})
	}
	gone := c.gone
	c.mu.Unlock()
	if gone != nil {
		<-gone
	}
}
