// Command 4-trace prints which ops each op had to follow, and writes their timeline to trace.json.
// It is step 4 of docs/tutorial.md, which shows main.go whole.
package main
