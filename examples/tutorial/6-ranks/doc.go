// Command 6-ranks averages a gradient over two ranks, one of which fails in one step.
// It is step 6 of docs/tutorial.md, which shows main.go whole.
package main
