// Package directory makes checkpoints come and go in a folder, so that neither a kill nor another saver can lose one.
// It knows their names, and nothing of their content.
//
// A checkpoint is one file. A sharded one also has a folder of shards, which nobody reads but through that file. Each
// change of state is one rename of the file:
//
//	.unfinished-checkpoint-ID ──► checkpoint-N.safetensors ──► abandoned-K-checkpoint-N.safetensors
//	          │                            │                    (or unreadable-K-…), which is kept for ever
//	          └──► .discarded-checkpoint-ID ◄──┘
//	                         │
//	                         ▼
//	          removed, after checkpoint-shards-ID
//
// Shards are removed only while an unfinished or discarded file has their ID, and no other file in the folder names them.
// So they outlive a file that the user has renamed or copied, and after a kill there is a file from which the next sweep
// finds them.
//
// There are two locks, which the system drops when their holder dies:
//
//   - A saver locks its unfinished file, so a sweep can tell it from one that a kill has left. Where locks do not work,
//     a sweep discards it, and the saver's own rename then fails with an error.
//   - The folder is locked while names are read or changed, and headers read. A listing then misses no checkpoint, and
//     pruning cannot cross a rewind. But a checkpoint matters more than either: after two seconds of waiting we go on
//     without this lock, also in the functions whose names end in Locked.
package directory
