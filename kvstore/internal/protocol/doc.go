// Package protocol has the messages between the ranks of a store, and their bytes.
//
// A worker sends a server a [Request], which holds an [Ask], and gets a [Reply]. A request's body comes with it only if it
// is short. Otherwise the server sends a [Fetch] for each part, when it has room, so its memory does not depend on the
// workers' pace. Those parts, and an answer that is long, travel in pieces, between which other messages can pass.
package protocol
