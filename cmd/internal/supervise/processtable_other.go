//go:build unix && !linux

package supervise

// liveProcesses finds none here. A rank that leaves the process group is then reached only by a kill, and what a rank has
// started is waited for only while it holds the rank's output.
func liveProcesses() []processEntry { return nil }
