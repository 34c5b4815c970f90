package match

// Spares keeps a bounded number of values for reuse, since a training loop opens and closes each name at every step.
// The zero value is empty.
type Spares[T any] struct{ kept []*T }

// maxSpares covers the tensors of a large model, in about a megabyte.
const maxSpares = 4096

// Get returns a value that was put back, or a new one.
func (s *Spares[T]) Get() *T {
	n := len(s.kept)
	if n == 0 {
		return new(T)
	}
	x := s.kept[n-1]
	s.kept = s.kept[:n-1]
	return x
}

// Put zeroes x and may keep it.
func (s *Spares[T]) Put(x *T) {
	if len(s.kept) < maxSpares {
		*x = *new(T)
		s.kept = append(s.kept, x)
	}
}
