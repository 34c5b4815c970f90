// Package sentinel keeps the errors for which errors.Is holds on other ranks. They are known by their text, which is
// the same in every process.
package sentinel
