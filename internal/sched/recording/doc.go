// Package recording lets any package ask whether a context belongs to a call of the engine's Record.
package recording
