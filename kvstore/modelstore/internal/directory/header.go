package directory

import "strings"

// Inspect reads the header of a file, which may be anything. It is called with the folder locked.
type Inspect func(path string) Header

// Header is what a file says of itself. The zero value is for one that is not understood, which may only be renamed.
type Header struct {
	IsCheckpoint bool
	Iteration    int
	// ShardFolder is the name of the folder of its shards, if it has one.
	ShardFolder string
	// Protected, if set, is why a save may not even take the file's name.
	Protected error
	// Unreadable, if set, is why the system has not let us see what the file is.
	Unreadable error
}

// isCheckpointOf tells whether the file is what its name says, and so may be removed or replaced.
func (h Header) isCheckpointOf(e Entry) bool { return h.IsCheckpoint && h.Iteration == e.Iteration }

// shardID returns "" unless the folder has a name that we could have made.
func (h Header) shardID() string {
	if id, ok := strings.CutPrefix(h.ShardFolder, shardsPrefix); ok && validID.MatchString(id) {
		return id
	}
	return ""
}
