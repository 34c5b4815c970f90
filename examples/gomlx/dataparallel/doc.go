// Package dataparallel trains an unchanged GoMLX model on several ranks.
//
// GoMLX's own trainer computes the gradients and applies them in one graph. A [Trainer] runs two, and averages the
// gradients over the ranks between them, in GoMLX's own memory. Before the first step, every rank gets rank 0's
// variables and optimizer state.
//
// Variables that a forward pass changes, such as the state of the random numbers and the averages of batch
// normalization, stay each rank's own. To evaluate or save the model, use GoMLX as usual on the same context.
package dataparallel
