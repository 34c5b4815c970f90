package format

// Summary is what pruning needs to know of a file.
type Summary struct {
	Iteration int
	// IsCheckpoint is false for the files of other tools.
	IsCheckpoint bool
	// ShardFolder is the name of the folder of a sharded checkpoint's shards.
	ShardFolder string
}

// Summarize reads and checks the header of a safetensors file. Unlike [Open] it does not go through the list of shards,
// which takes longer than all the rest, and which the header's checksum covers.
func Summarize(path string) (Summary, error) {
	f, err := openFile(path)
	if err != nil {
		return Summary{}, err
	}
	_ = f.content.Close() // nothing was written
	s := Summary{Iteration: f.iteration, IsCheckpoint: f.version > 0}
	if list, ok := f.header.Metadata[shardsKey]; ok && s.IsCheckpoint {
		s.ShardFolder, err = parseShardFolder(list)
	}
	return s, f.named(err)
}
