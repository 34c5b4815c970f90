// Command mnist trains a 784-128-10 network on MNIST, data-parallel across ranks, with gradients all-reduced while the
// backward pass goes on. Start with train.go to see how the library is used.
//
// The data is by Yann LeCun, Corinna Cortes and Christopher Burges.
package main
