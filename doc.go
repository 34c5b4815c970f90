// Package varflow is the root of a dependency engine for ML runtimes. It has no code of its own.
//
// Start with package engine, which runs ops in parallel and carries their errors. Packages ops, vars and callback are
// its vocabulary, and tensor is memory for it. Packages collective, horovod and kvstore span ranks.
package varflow
