// Package ops defines what an op is, and the error that it leaves in its variables when it fails.
//
// A library of ops needs only this package and a [Pusher]. Package engine runs them.
package ops
