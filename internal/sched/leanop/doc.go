// Package leanop pushes the module's own async ops without the goroutine and the closure that Engine.Push needs for a user's.
package leanop
