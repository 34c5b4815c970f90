// Package testutil is for the tests of plugins and of runtimes that embed varflow.
//
//   - [TestBackend] checks a collective back end in one call, and [BenchmarkBackend] times it. Package timing is varflow bench
//     for a plugin.
//   - [TestAsyncOp] checks an op's use of its callback.
//   - [TestDeviceDriver] checks a driver of a device.
//   - [TestRendezvous] checks a driver of a rendezvous, and [NewRendezvous] is one in memory, with faults, for elastic jobs.
//   - [Inject] makes any back end slow, failing, hanging, corrupt or cut off. [NewInjector] also requires that it happens.
//   - [Engine], [Cluster] and [Shuffle] are for a runtime's own tests.
//
// The checks for leaks see the whole process, so do not run these tests in parallel with others.
package testutil
