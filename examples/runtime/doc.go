// Command runtime is a small ML runtime that embeds varflow, and serves many requests at once from one set of weights.
//
// tensor.go and math.go are an eager tensor library on gonum, allocator.go pools its memory, device.go is an
// accelerator on a locked thread, and server.go gives each request a scope and a deadline. Start with server.go.
package main
