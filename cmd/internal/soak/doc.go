// Command soak runs random work with injected faults across processes, and fails on a hang, a wrong value, a wrong
// error, a damaged checkpoint, a step that ends twice, blame for the wrong rank, or growth in memory, goroutines or descriptors.
//
// The process that is started by hand is the supervisor. It runs three kinds of job, whose processes are this program too:
//
//	job      the supervisor's side  a process's side  what happens to it
//	long     longjob.go             longrank.go       short stops, and the mishaps of episode.go
//	short    shortjob.go            shortrank.go      one rank is killed, stopped for good, or both
//	elastic  elasticjob.go          elasticrank.go    its processes come, go, stop and die
//
// The long job lasts for the whole time, and the others follow each other beside it. In the first two, each rank runs a
// stack, whose random program is made of the actions in the files named *steps.go. Started by a launcher, such as
// mpirun, the program is one rank of the long job alone.
package main
