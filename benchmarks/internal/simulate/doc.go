// Package simulate computes how long a graph of tasks takes on pools of workers, under a scheduler that costs nothing.
package simulate
