// Command apilist prints the public API of the module in the current directory, in the manner of Go's api/go1.txt:
// one sorted line for each name, so that a diff shows exactly what a change adds. The script .ci/api runs it.
//
// A line that starts with "pkg" belongs to a public package, which is one that is neither main nor internal. A line
// that starts with "reached" describes a type that a public package hands to its users from elsewhere: a type of an
// internal package, or the target of an alias into another module. Users depend on its fields and methods all the same.
//
// The listing is that of linux/amd64 on every machine. It leaves out the names of parameters, since no caller can
// depend on them.
package main
