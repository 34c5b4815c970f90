// Package wake lets goroutines sleep until a count changes, with no allocation and at a cost that does not depend on
// how many sleep.
package wake
