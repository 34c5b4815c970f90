// Package emulator lets a test stand aside where .ci/arm64 runs it under qemu-user.
package emulator
