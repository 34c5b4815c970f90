package goroutine

// ID tells a goroutine from all others that exist at the same time. A later one may have the same. It is never 0.
type ID uintptr
