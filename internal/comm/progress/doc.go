// Package progress lets the caller of a collective see that it is moving, and so tell a long transfer from a stuck one.
package progress
