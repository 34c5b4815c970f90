// Command fused times horovod's all-reduce on the ranks of a launcher. ../peers/horovod_driver.py is its twin.
// Rank 0 prints, for each case, its name and the microseconds of a step.
package main
