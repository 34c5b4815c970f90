//go:build !amd64 || purego

package kernel

func fastest() *set { return portable }
