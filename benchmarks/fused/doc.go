// Command fused times horovod's all-reduce on the ranks of a launcher. ../peers/horovod_driver.py is its twin.
// Rank 0 prints, for each case, its name, the microseconds of a step or of a name, and the allocations for a tensor.
package main
