// Package deadlock finds the waits inside ops that can never end, because they form a cycle.
package deadlock
