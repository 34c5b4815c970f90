// Package mnistdata finds and reads MNIST, the handwritten digits of Yann LeCun, Corinna Cortes and Christopher Burges.
package mnistdata

// The size of an image, and the number of digits.
const (
	Side    = 28
	Pixels  = Side * Side
	Classes = 10
)
