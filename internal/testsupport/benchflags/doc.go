// Package benchflags has the flags that varflow bench and timing.Main share.
package benchflags
