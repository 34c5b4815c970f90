//go:build linux || darwin

package mpi

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzParseNotice(f *testing.F) {
	f.Add((&notice{noticeHead{7, 1, abortNotice}, io.EOF}).encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		n, err := parseNotice(data)
		if err != nil {
			return
		}
		again, err := parseNotice(n.encode())
		require.NoError(t, err)
		require.Equal(t, n.noticeHead, again.noticeHead)
		(&group{peers: make([]peer, 2)}).hear(n)
	})
}
