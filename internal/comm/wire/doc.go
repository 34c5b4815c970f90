// Package wire reads and writes the fields of messages between ranks: varints, and bytes with their length in front.
package wire
