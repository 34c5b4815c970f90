// Package shortage recognizes the errors of a process that has run out of descriptors or memory, so that they are not
// taken for the fault of a peer.
package shortage
