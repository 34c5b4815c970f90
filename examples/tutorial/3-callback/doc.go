// Command 3-callback has an async op fail through its callback, which skips one step and spares the next.
// It is step 3 of docs/tutorial.md, which shows main.go whole.
package main
