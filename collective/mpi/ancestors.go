//go:build linux || darwin

package mpi

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// maxAncestors ends the walk even if the reuse of a process id has made a cycle.
const maxAncestors = 32

// ancestorPrograms returns the real paths of the programs that run in this process's parent, in its parent, and so on.
// Scripts and profilers often stand between a launcher and its rank. It finds none on a system without /proc.
func ancestorPrograms() (programs []string) {
	pid := os.Getppid()
	for range maxAncestors {
		if program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); err == nil {
			programs = append(programs, program)
		}
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if err != nil {
			break
		}
		pid = parseParent(string(status))
	}
	return programs
}

// parseParent returns the parent's id from a process's status file, or 0, which no process has.
func parseParent(status string) int {
	_, rest, _ := strings.Cut(status, "\nPPid:")
	field, _, _ := strings.Cut(rest, "\n")
	pid, err := strconv.Atoi(strings.TrimSpace(field))
	if err != nil || pid < 0 {
		return 0
	}
	return pid
}
