// Package longbatch cuts an Exchange of very many messages into short ones.
//
// The back ends local and shm look at every open message in each pass, which is fastest for the few messages of a
// collective, and would take quadratic time for thousands.
package longbatch
