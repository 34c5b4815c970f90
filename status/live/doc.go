// Package live has the one shape in which engines, sessions, stores and elastic jobs say what they are doing now.
//
// It has only types. Package status reads them for a whole process, and serves them.
package live
