// Command 5-replay records a step once and replays it, with a loader that moves on at each replay.
// It is step 5 of docs/tutorial.md, which shows main.go whole.
package main
