// Package stepper is the inside of an optim.Optimizer: its state, and how one step of one key is taken.
//
// Package optim checks the user's settings and picks an [Algorithm]. Packages horovod and kvstore reach the [Optimizer]
// through [Of], for what they alone need: to save, broadcast and compare the state that belongs to no key, and to
// step only some of the weights.
package stepper
