// Package tensortest makes the data of tests that move tensors bit for bit.
package tensortest
