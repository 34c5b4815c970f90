// Package schedule has the orders in which an engine can run its ready ops, behind one interface. T is the type of an op.
package schedule
