// Package fault turns the failure of an op's input into the error that its rank offers the others in place of data.
package fault
