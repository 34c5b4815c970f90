// Package scratch lends a server the memory in which it adds pushes and packs rows.
package scratch
