// Package modelstore keeps the models of the last few iterations in fixed memory, and checkpoints on disk.
//
// A [Store] takes its snapshots with ops, so they are consistent without stopping the pipeline. A [Checkpoint] is a
// safetensors file that a crash at any moment cannot damage.
package modelstore
