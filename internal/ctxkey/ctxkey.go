// Package ctxkey holds the context keys that one package sets and another reads.
package ctxkey

// InputErr finds the reason why an Always op would have been skipped.
type InputErr struct{}
