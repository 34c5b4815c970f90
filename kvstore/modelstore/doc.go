// Package modelstore keeps models, which are tensors by name, in memory and on disk.
//
//   - A [Store] keeps the last few iterations in fixed memory.
//   - A [Folder] saves and loads checkpoints as ops, in the background, for one rank or a group.
//   - [LoadInto] is the op that loads one file, which may be from another tool.
//   - [Save], [Load], [Latest] and [Rewind] do the same without an engine, and block.
//
// A checkpoint is a safetensors file that a crash at any moment cannot damage, and in which any damage is found.
// The tensors may be on the host or on devices, and give the same file.
// docs/checkpoints.md in the repository states the rules in full.
package modelstore
