// Package sentinel keeps the errors for which errors.Is holds on other ranks. Each has a key, which is the same in every
// process.
package sentinel
