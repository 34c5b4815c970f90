// Package setting reads the values that people type in variables and flags.
//
// It takes every spelling whose meaning is plain, and ignores space around a value. A reading depends on the text alone,
// so ranks that are given the same text agree, except that a port may be a service's name, which the host looks up. The
// error of a parser says what is wanted, and [Fill] adds where.
package setting
