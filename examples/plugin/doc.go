// Package plugin is a collective back end over Unix sockets, written as a third party would write one: in a module of
// its own, on varflow's public packages. docs/plugins.md walks through it.
package plugin
