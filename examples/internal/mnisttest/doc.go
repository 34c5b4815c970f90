// Package mnisttest makes data in the format of MNIST, for tests.
package mnisttest
