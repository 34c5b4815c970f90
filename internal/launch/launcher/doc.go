// Package launcher learns a process's place in its job from the environment that its launcher has set.
package launcher
