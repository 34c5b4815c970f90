package stallhook

import (
	"maps"
	"sync"

	"github.com/varflow/varflow/ops"
)

type listener struct{ hear func(reason string) }

var (
	mu        sync.Mutex
	listeners = map[*listener]ops.Pusher{}
)

// Listen has hear told of each stall warning of an engine, until stop is called.
func Listen(engine ops.Pusher, hear func(reason string)) (stop func()) {
	l := &listener{hear}
	mu.Lock()
	defer mu.Unlock()
	listeners[l] = engine
	return func() {
		mu.Lock()
		defer mu.Unlock()
		delete(listeners, l)
	}
}

// Tell is for the engine, which must hold no lock.
func Tell(engine ops.Pusher, reason string) {
	mu.Lock()
	all := maps.Clone(listeners)
	mu.Unlock()
	for l, listensTo := range all {
		if listensTo == engine {
			l.hear(reason)
		}
	}
}
