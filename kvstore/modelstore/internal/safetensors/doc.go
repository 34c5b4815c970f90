// Package safetensors reads and writes the headers of safetensors files, and reads the index of a model in several.
//
// A file is the length of its header as 8 little-endian bytes, the header in JSON, and then the tensors' data, with no
// gaps. This package never reads the data, and knows nothing of varflow's checkpoints.
package safetensors
