// Package sockets damages the connections that a back end under test has made, as a network would. It finds them among the
// descriptors of this process, so it needs no help from the back end, and no privilege. It works on Linux only.
package sockets
