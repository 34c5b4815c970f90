// Package format writes and reads the content of checkpoints. docs/checkpoints.md in the repository specifies it.
//
// [Write] writes one file. [Open] gives one view of all that can be loaded:
//
//   - a checkpoint in one file, of format 1 or 2;
//   - a sharded checkpoint, which is a file of format 2 that is also the index of its shards;
//   - a safetensors file from another tool, or the JSON index of several.
//
// Where checkpoints lie, and how they come and go, is package directory's matter.
package format
