// Package mocknccl is a collective library of NCCL's shape for tests, and the plugin that makes a back end of it. Its ranks
// are goroutines.
//
// The library, in comm.go, is given only a unique id, raw addresses, counts, dtypes and ops. It exchanges no bytes, takes only
// even counts, adds from the last rank down, and calls back from a goroutine of its own. It waits for ever for a rank that
// does not come, and its abort is local. The plugin, in plugin.go, is all that a real one would have to write.
package mocknccl
