// Package callback defines how asynchronous work reports its end, and has helpers to produce and consume such reports.
package callback

// Done reports the end of some work: nil for success, otherwise the cause of its failure. The first call counts.
type Done func(err error)
