// Package viewgroup is how package elastic opens the group of a view, whose ranks no launcher has described. It is no part
// of the public API, so package collective sets its functions.
package viewgroup
