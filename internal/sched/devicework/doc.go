// Package devicework carries the times of a device's work to whoever traces it, through the context of that work.
package devicework
