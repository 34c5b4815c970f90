//go:build linux || darwin

package mpi

import (
	"os"
	"strconv"

	"github.com/varflow/varflow/internal/launch/launcher"
)

// maxAncestors ends the walk even if the reuse of a process id has made a cycle.
const maxAncestors = 32

// ancestorPrograms returns the real paths of the programs that run in this process's parent, in its parent, and so on.
// Scripts and profilers often stand between a launcher and its rank. It finds none on a system without /proc.
func ancestorPrograms() (programs []string) {
	pid := strconv.Itoa(os.Getppid())
	for range maxAncestors {
		if program, err := os.Readlink("/proc/" + pid + "/exe"); err == nil {
			programs = append(programs, program)
		}
		status, err := os.ReadFile("/proc/" + pid + "/status")
		if err != nil {
			break
		}
		pid = launcher.ParentOf(string(status))
	}
	return programs
}
