// Package mesh carries a store's requests from its workers to its servers, and tells who has left or died.
//
// # Links
//
// A link costs a reader and a writer at each end, and a back end cannot listen to all ranks at once. So at first each rank
// has a link to only one, the hub. Before a rank talks to any other, it has the hub introduce it. The hub also passes on
// what the servers must know of the workers, and tells everyone of a death. If the hub itself dies, all ranks link to all.
//
// A reader never waits for its peer's writer, and runs none of the user's code. So a rank that is alive answers a ping,
// and one that does not is stopped or cut off.
package mesh
