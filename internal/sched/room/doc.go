// Package room lets a call that pushes under a lock of its own wait for the engine beforehand.
package room
