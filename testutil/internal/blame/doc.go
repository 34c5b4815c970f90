// Package blame finds the cause among the results of a conformance case's ranks.
package blame
