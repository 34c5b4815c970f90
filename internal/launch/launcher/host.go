package launcher

import (
	"crypto/sha256"
	"encoding/binary"
	"os"
	"regexp"
)

// HostID is equal among the ranks of one host. Hosts without a name count as one.
func HostID() uint64 {
	name, _ := os.Hostname()
	sum := sha256.Sum256([]byte(name))
	return binary.LittleEndian.Uint64(sum[:])
}

var parentPattern = regexp.MustCompile(`(?m)^PPid:\s*(\d+)$`)

// ParentOf returns the id of a process's parent from that process's status file in /proc, or "".
func ParentOf(status string) string {
	if match := parentPattern.FindStringSubmatch(status); match != nil {
		return match[1]
	}
	return ""
}
