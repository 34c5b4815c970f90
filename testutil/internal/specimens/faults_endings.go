package specimens

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/varflow/varflow/collective/backend"
)

// endingFaults are bugs of Abort and Close.
var endingFaults = []fault{{
	name: "close-discards-backlog", base: inMemory,
	text: "Close flushes only 128 KiB of each lane, although what a rank sent before it closed can still be received.",
	patch: func(e *end) {
		m := e.memory()
		e.close = func(cause error) error {
			m.mu.Lock()
			for peer := range m.Size() {
				flushed := 0
				for _, p := range *m.laneLocked(m.Rank(), peer) {
					flushed += len(p.data)
					p.revoked = p.revoked || flushed > 128*kiB
				}
			}
			m.mu.Unlock()
			return m.Close(cause)
		}
	},
}, {
	name: "close-waits-for-peers", base: inMemory,
	text: "Close returns only when all ranks have closed or one has aborted, although it must not wait for the others.",
	patch: func(e *end) {
		m := e.memory()
		e.close = func(cause error) error {
			err := m.Close(cause)
			m.mu.Lock()
			defer m.mu.Unlock()
			for m.aborted == nil && slices.Contains(m.closed, nil) {
				m.wake[m.Rank()].Wait()
			}
			return err
		}
	},
}, {
	name: "close-fails-bystanders", base: inMemory,
	text: "One rank's Close fails later calls between two others, although it may fail only the calls that need it.",
	patch: func(e *end) {
		m := e.memory()
		wrap(&e.exchange, func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
			m.mu.Lock()
			failure := cmp.Or(anyObstacle(m, m.Rank()), cmp.Or(m.closed...))
			m.mu.Unlock()
			// Only sends check the whole group, so what a rank sent before it closed is still received.
			if failure != nil && len(sends) > 0 {
				return failure
			}
			return next(ctx, sends, recvs)
		})
	},
}, {
	name: "close-drops-cause", base: overTCP,
	text: "The goodbye carries no reason, although the calls that need a closed rank must fail with its cause.",
	patch: func(e *end) {
		e.close = func(error) error { return e.transport.Close(backend.Lost(e.Rank(), io.EOF)) }
	},
}, {
	name: "second-close-panics", base: overTCP,
	text: "Close closes a channel every time, and so panics the second time, although it may be called more than once.",
	patch: func(e *end) {
		stop := make(chan struct{})
		e.close = func(cause error) error {
			close(stop)
			return e.transport.Close(cause)
		}
	},
}, {
	name: "close-after-abort-leaks", base: overTCP,
	text: "Abort and Close share a sync.Once, so a Close after an Abort does nothing, " +
		"although it must free the rank's goroutines and descriptors.",
	patch: func(e *end) {
		var ending sync.Once
		e.abort = func(cause error) { ending.Do(func() { e.transport.Abort(cause) }) }
		e.close = func(cause error) (err error) {
			ending.Do(func() { err = e.transport.Close(cause) })
			return err
		}
	},
}, {
	name: "abort-sends-only-text", base: overTCP,
	text: "Abort sends the text of its cause without EncodeError, " +
		"although the other ranks' calls must fail with cause.",
	patch: func(e *end) {
		e.abort = func(cause error) { e.transport.Abort(fmt.Errorf("%w: %s", backend.ErrAborted, fmt.Sprint(cause))) }
	},
}, {
	name: "loss-outranks-abort", base: inMemory,
	text: "A call that names a closed rank blames it even in an aborted group, although an abort outranks a lost rank.",
	patch: func(e *end) {
		m := e.memory()
		wrap(&e.exchange, func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
			err := next(ctx, sends, recvs)
			m.mu.Lock()
			defer m.mu.Unlock()
			if err != nil && m.aborted != nil {
				for _, message := range slices.Concat(sends, recvs) {
					err = cmp.Or(m.closed[message.Peer], err)
				}
			}
			return err
		})
	},
}, {
	name: "buffered-send-misses-abort", base: inMemory,
	text: "Only a call that has to wait looks for an abort, so a short send succeeds, " +
		"although later calls must fail too.",
	patch: func(e *end) {
		m := e.memory()
		wrap(&e.exchange, func(ctx context.Context, sends, recvs messages, next exchangeFunc) error {
			if len(recvs) == 0 && len(sends) == 1 && len(sends[0].Data) <= m.eagerBytes {
				return m.exchange(ctx, sends, nil, ignoringAbort)
			}
			return next(ctx, sends, recvs)
		})
	},
}}
