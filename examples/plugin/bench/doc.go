// Bench is varflow bench for the plugin:
//
//	go build -o unixbench ./bench
//	varflow run -n 4 -- ./unixbench allreduce
package main
