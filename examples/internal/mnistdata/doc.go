// Package mnistdata finds and reads MNIST, the handwritten digits of Yann LeCun, Corinna Cortes and Christopher Burges.
package mnistdata

const (
	// Side is the width and height of an image, and Pixels their product.
	Side   = 28
	Pixels = Side * Side
	// Classes is the number of digits.
	Classes = 10
)
