// Package rankreport lets a rank tell varflow run how its part in the job has ended.
//
// The order of exits does not show who failed first: a rank that fails may take longer to exit than those that it brings
// down. So a rank reports that it leaves a group before the others can hear of it, and reports what it hears from them
// before the program does.
//
// The reports are in a file that the launcher names in VARFLOW_REPORT, with one slot for each rank. A file, unlike an
// inherited descriptor, reaches a program through any wrapper, and a write to it is complete before the rank goes on.
// Neither side needs the other: with no variable a rank writes nothing, and a slot that is never written says [Nothing].
//
// In an elastic job a slot also holds a [Standing], from which the launcher learns whether the job has ended, and how.
package rankreport
