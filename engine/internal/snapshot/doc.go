// Package snapshot answers questions about a plain copy of the pending ops: who holds a wait up, and who waits for whom.
package snapshot
