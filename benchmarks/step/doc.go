// Command step times a training step and its parts, and prints the microseconds of each.
//
//	step optimizers      each optimizer, on one thread
//	step product         a float32 matrix product, on one thread
//	step mnist COMMAND   a whole step of examples/mnist, which the command runs
//
// ../peers/torch_step.py and ../peers/torch_ddp.py are its twins.
package main
