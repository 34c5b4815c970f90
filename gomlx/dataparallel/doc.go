// Package dataparallel trains an unchanged GoMLX model on several ranks.
//
// GoMLX's own trainer computes the gradients and applies them in one graph. A [Trainer] runs two, and averages the
// gradients over the ranks between them, in GoMLX's own memory. It also averages what a forward pass changes, such as the
// statistics of batch normalization, so all ranks hold the same bits after every step. GoMLX's metrics see the batches of
// all ranks as one.
//
// [New] gives a trainer for a session. For checkpoints or an elastic job, make a [Replica], which keeps all of the model's
// variables as tensors for package modelstore and for elastic.Run, and take the trainer from that.
//
// docs/gomlx.md in the repository states the rules in full.
package dataparallel
