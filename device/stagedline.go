package device

import (
	"context"
	"sync"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/base/guard"
	"github.com/varflow/varflow/tensor"
)

// stagedLine runs copy ops that go through page-locked memory, in the order in which they come. It runs only a few at once,
// which bounds that memory. The zero value is empty.
type stagedLine struct {
	mu      sync.Mutex
	waiting []stagedCopy
	runners int
}

// maxRunners lets two copies go each way.
const maxRunners = 4

type stagedCopy struct {
	ctx      context.Context
	dst, src tensor.Buffer
	done     callback.Done
}

func (l *stagedLine) add(c stagedCopy) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, c)
	if l.runners < maxRunners {
		l.runners++
		go l.run()
	}
}

// run makes copies until none is waiting.
func (l *stagedLine) run() {
	for c, ok := l.next(); ok; c, ok = l.next() {
		_, err := guard.Call(c.carryOut, func(exit error) {
			c.done(exit)
			go l.run() // The driver is ending this goroutine.
		})
		c.done(err)
	}
}

// next returns false if the caller is to stop, and counts it as a runner no longer.
func (l *stagedLine) next() (c stagedCopy, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == 0 {
		l.waiting = nil
		l.runners--
		return stagedCopy{}, false
	}
	c, l.waiting[0] = l.waiting[0], stagedCopy{}
	l.waiting = l.waiting[1:]
	return c, true
}

// carryOut fails if the op's context has ended while it waited.
func (c stagedCopy) carryOut() error {
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	return CopyBuffer(c.ctx, c.dst, c.src)
}
