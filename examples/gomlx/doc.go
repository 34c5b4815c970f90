// Command gomlx trains a GoMLX model on MNIST, data-parallel across the processes that a launcher starts. Under varflow
// run --min-ranks, those may be killed at any time. train.go shows the use of the adapter, gomlx/dataparallel.
//
// The data is by Yann LeCun, Corinna Cortes and Christopher Burges.
package main
