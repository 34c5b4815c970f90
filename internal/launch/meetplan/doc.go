// Package meetplan carries what a launcher knows about a job's meeting to tcp.Meet, and what the meeting finds out about
// the network to tcp.Open. It travels in a context, because the signatures of those two functions are frozen.
package meetplan
