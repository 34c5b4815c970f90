// Package replaytest helps tests show that replaying a call is the same as making it again.
package replaytest
