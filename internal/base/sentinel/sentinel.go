package sentinel

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
)

// Key names a sentinel in every process.
type Key struct {
	// OfUser sets apart the sentinels of users, so that one of theirs may have any text.
	OfUser bool
	// Name is the text of a user's sentinel, since nothing else is known of it. For one of ours it is the name in the code.
	Name string
}

type entry struct {
	key Key
	err error
}

var (
	mu sync.RWMutex
	// known is only appended to, so a copy of the slice can be read without the lock.
	known = []entry{
		{Key{Name: "context.Canceled"}, context.Canceled},
		{Key{Name: "context.DeadlineExceeded"}, context.DeadlineExceeded},
	}
)

// ErrHungUp is wrapped by the loss of a rank whose connection has ended, as against one that has fallen silent.
var ErrHungUp = New("sentinel.ErrHungUp", "its connection ended")

// New makes one of this module's sentinels. name is its variable, as in "kvstore.ErrClosed".
func New(name, text string) error {
	err := errors.New(text)
	add(Key{Name: name}, err)
	return err
}

// Register adds a user's sentinel. It panics if a different one of a user has the same text.
func Register(err error) {
	isErr := func(e entry) bool { return reflect.ValueOf(err).Comparable() && e.err == err } //nolint:errorlint // the very value
	if !slices.ContainsFunc(all(), isErr) {
		add(Key{OfUser: true, Name: err.Error()}, err)
	}
}

func add(key Key, err error) {
	mu.Lock()
	defer mu.Unlock()
	switch other := find(known, key); {
	case other == nil:
		known = append(known, entry{key, err})
	case !errors.Is(err, other):
		panic(fmt.Sprintf("two different errors are registered with the text %q", key.Name))
	}
}

func all() []entry {
	mu.RLock()
	defer mu.RUnlock()
	return known
}

// In returns the keys of the sentinels that err wraps, ours first.
func In(err error) []Key {
	var ours, users []Key
	for _, e := range all() {
		switch {
		case !errors.Is(err, e.err):
		case e.key.OfUser:
			users = append(users, e.key)
		default:
			ours = append(ours, e.key)
		}
	}
	return append(ours, users...)
}

// Find returns the sentinel with this key, or nil.
func Find(key Key) error { return find(all(), key) }

func find(entries []entry, key Key) error {
	for _, e := range entries {
		if e.key == key {
			return e.err
		}
	}
	return nil
}
