// Package saved says how the keys of a store, and its updater's state for them, are named in a snapshot or a checkpoint, and
// how that state travels.
package saved
