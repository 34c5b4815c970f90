// Package goroutine tells goroutines apart, and owns those of an engine.
package goroutine
