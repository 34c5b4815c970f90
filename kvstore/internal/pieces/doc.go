// Package pieces lets the ranks of a kvstore each save and load their own pieces of a checkpoint, with no engine and no
// copy of the data. What they save is an ordinary checkpoint of package modelstore, with whole tensors.
//
// Package modelstore does the work, and sets [Save] and [OpenLatest], since they are no part of its public API. So a
// package that calls them must also import modelstore.
package pieces
