// Command gomlx trains a GoMLX model on MNIST, data-parallel across the processes that a launcher starts. Package
// dataparallel is the adapter, and train.go shows its use.
//
// The data is by Yann LeCun, Corinna Cortes and Christopher Burges.
package main
