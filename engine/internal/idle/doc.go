// Package idle puts the workers of a pool to sleep, and wakes them, so that no ready op waits while a worker sleeps.
package idle
