// Package listening ends a listener so that its port can be used again at once.
//
// A child that another goroutine has forked has a copy of each socket until its exec, and a socket listens until its last
// copy is closed. A shutdown reaches all copies, but only on Linux. On macOS the port stays taken until that exec.
package listening
