// Command 2-order pushes two ops that may run in parallel, and a third that needs both. The README shows it too.
// It is step 2 of docs/tutorial.md, which shows main.go whole.
package main
