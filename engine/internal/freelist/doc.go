// Package freelist carries free objects from the many goroutines that finish with them to the one that reuses them.
// They travel in bundles, so a lock is taken once for many.
package freelist
