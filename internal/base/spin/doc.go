// Package spin paces a loop that polls for a peer before it goes to sleep.
package spin
