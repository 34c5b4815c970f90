// Command chart draws a table as a picture: chart TABLE.csv PICTURE.svg. The picture's extension gives its format, which may
// also be png or pdf.
//
// A table from benchmarks.WriteCurves or varflow bench engine --curves becomes a chart of efficiency against the length of
// an op, with a panel for each workload. A table from compare becomes bars.
//
// It is a module of its own, so that users of varflow do not depend on a plotting library.
package main
