// Package replicated lets a horovod.Optimizer make sure that an elastic job knows of all the state that it steps. State that
// the job does not know of would not reach a newcomer, whose weights would then drift away with no error.
package replicated
