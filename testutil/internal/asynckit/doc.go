// Package asynckit checks an async op's use of its callback, its data and its worker. Package conformance exports the cases.
package asynckit
