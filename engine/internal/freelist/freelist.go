package freelist

import "sync"

// BundleSize is how many objects travel at once.
const BundleSize = 64

type bundle[T any] struct {
	items [BundleSize]*T
	n     int
	next  *bundle[T]
}

// Shared is where givers leave full bundles, and the taker leaves empty ones. The zero value is empty.
type Shared[T any] struct {
	mu          sync.Mutex
	full, empty *bundle[T]
}

// exchange takes a bundle with objects, and returns an empty one or nil.
func (s *Shared[T]) exchange(b *bundle[T]) *bundle[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	b.next, s.full = s.full, b
	empty := s.empty
	if empty != nil {
		s.empty, empty.next = empty.next, nil
	}
	return empty
}

// Keep drops the objects for which keep returns false, and the memory that held them.
func (s *Shared[T]) Keep(keep func(*T) bool) {
	s.mu.Lock()
	old := s.full
	s.full, s.empty = nil, nil
	s.mu.Unlock()

	var kept Local[T]
	for b := old; b != nil; b = b.next {
		for _, item := range b.items[:b.n] {
			if keep(item) {
				kept.Put(item, s)
			}
		}
	}
	kept.Drop(s)
}

// Local is the bundle that one goroutine is filling or emptying. The zero value is empty.
type Local[T any] struct{ bundle *bundle[T] }

// Put adds a free object, and passes the bundle to s once it is full.
func (l *Local[T]) Put(item *T, s *Shared[T]) {
	if l.bundle == nil {
		l.bundle = new(bundle[T])
	}
	b := l.bundle
	b.items[b.n] = item
	b.n++
	if b.n == BundleSize {
		l.bundle = s.exchange(b)
	}
}

// Drop passes the objects that l holds to s, and keeps no bundle, since even an empty one points at what it has held.
func (l *Local[T]) Drop(s *Shared[T]) {
	if b := l.bundle; b != nil && b.n > 0 {
		clear(b.items[b.n:])
		s.exchange(b)
	}
	l.bundle = nil
}

// Take returns a free object, or nil if l is empty.
func (l *Local[T]) Take() *T {
	b := l.bundle
	if b == nil || b.n == 0 {
		return nil
	}
	b.n--
	return b.items[b.n]
}

// Peek returns what the n-th call of Take from now would, or nil. It is for after a Take that has succeeded.
func (l *Local[T]) Peek(n int) *T {
	if b := l.bundle; b.n >= n {
		return b.items[b.n-n]
	}
	return nil
}

// Refill gives an empty l a bundle from s, and tells whether there was one.
func (l *Local[T]) Refill(s *Shared[T]) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	full := s.full
	if full == nil {
		return false
	}
	s.full, full.next = full.next, nil
	if l.bundle != nil {
		l.bundle.next, s.empty = s.empty, l.bundle
	}
	l.bundle = full
	return true
}

// Fill gives an empty l up to BundleSize new objects, which Take returns in their order.
func (l *Local[T]) Fill(items []T) {
	if l.bundle == nil {
		l.bundle = new(bundle[T])
	}
	for i := range items {
		l.bundle.items[len(items)-1-i] = &items[i]
	}
	l.bundle.n = len(items)
}
