// Package checkpointname has the name of a checkpoint's file, for package modelstore, which writes it, and package elastic,
// which looks for it.
package checkpointname
