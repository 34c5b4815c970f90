// Command 7-resume fits a line on two ranks, saves each step, and resumes from the latest checkpoint.
// It is step 7 of docs/tutorial.md, which shows main.go whole.
package main
