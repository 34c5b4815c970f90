package footprint

import (
	"fmt"
	"os"
	"strings"
)

// Available returns the bytes that this process could still take, as far as the machine and its container allow.
// It is 0 where Linux does not say.
func Available() int64 {
	info, _ := os.ReadFile("/proc/meminfo")
	_, rest, _ := strings.Cut(string(info), "MemAvailable:")
	var kibibytes int64
	_, _ = fmt.Sscan(rest, &kibibytes)
	available := kibibytes << 10

	// These are the files of the two versions of cgroups. Without a limit, the first holds "max".
	for _, files := range [][2]string{{"memory.max", "memory.current"}, {"memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"}} {
		if limit := cgroupNumber(files[0]); limit > 0 {
			available = min(available, limit-cgroupNumber(files[1]))
		}
	}
	return available
}

func cgroupNumber(file string) (number int64) {
	text, _ := os.ReadFile("/sys/fs/cgroup/" + file)
	_, _ = fmt.Sscan(string(text), &number)
	return number
}
