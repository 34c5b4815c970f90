package sentinel

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

var (
	mu    sync.RWMutex
	known = []error{context.Canceled, context.DeadlineExceeded}
)

// New makes an error and registers it.
func New(text string) error {
	err := errors.New(text)
	Register(err)
	return err
}

// Register adds err. It panics if a different error with the same text is there already.
func Register(err error) {
	text := err.Error()
	mu.Lock()
	defer mu.Unlock()
	for _, other := range known {
		if other.Error() != text {
			continue
		}
		if !errors.Is(err, other) {
			panic(fmt.Sprintf("two different errors are registered with the text %q", text))
		}
		return
	}
	known = append(known, err)
}

func all() []error {
	mu.RLock()
	defer mu.RUnlock()
	return known
}

// In returns the texts of the registered errors that err wraps.
func In(err error) (texts []string) {
	for _, s := range all() {
		if errors.Is(err, s) {
			texts = append(texts, s.Error())
		}
	}
	return texts
}

// Find returns the registered error with this text, or nil.
func Find(text string) error {
	for _, s := range all() {
		if s.Error() == text {
			return s
		}
	}
	return nil
}
