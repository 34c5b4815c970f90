// Package hvdenv reads Horovod's environment variables, which set up sessions and stores alike.
package hvdenv
