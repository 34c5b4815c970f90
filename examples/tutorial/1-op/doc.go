// Command 1-op starts an engine, pushes one op and waits for it.
// It is step 1 of docs/tutorial.md, which shows main.go whole.
package main
