// Package local is the back end whose ranks are goroutines of one process.
//
// Large messages are copied once, from the sender's memory to the receiver's, and all-reduce works straight on the
// ranks' buffers. collective.RunLocal is the usual way to use it.
package local
