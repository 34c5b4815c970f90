package backend

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/varflow/varflow/internal/comm/wire"
)

// notice is a message between monitors. It travels as a kind of one byte, a group id of eight, a length of four, and
// that many bytes of encoded error.
type notice struct {
	kind  noticeKind
	group uint64 // unused in a heartbeat and in a request to hang up
	cause error  // only in an abort and in a goodbye
}

const noticeHeadBytes = 1 + 8 + 4

type noticeKind byte

const (
	noticeBeat noticeKind = iota
	noticeRing
	noticeAbort
	noticeGoodbye
	noticeHangUp
)

func (k noticeKind) hasCause() bool { return k == noticeAbort || k == noticeGoodbye }

func (n notice) encode() []byte {
	var cause []byte
	if n.kind.hasCause() {
		cause = EncodeError(n.cause)
	}
	b := make([]byte, 0, noticeHeadBytes+len(cause))
	b = append(b, byte(n.kind))
	b = binary.LittleEndian.AppendUint64(b, n.group)
	b = binary.LittleEndian.AppendUint32(b, uint32(len(cause)))
	return append(b, cause...)
}

func readNotice(in io.Reader) (notice, error) {
	var head [noticeHeadBytes]byte
	if _, err := io.ReadFull(in, head[:]); err != nil {
		return notice{}, err
	}
	n := notice{kind: noticeKind(head[0]), group: binary.LittleEndian.Uint64(head[1:])}
	size := binary.LittleEndian.Uint32(head[9:])
	if n.kind > noticeHangUp || size > MaxErrorBytes || (size > 0 && !n.kind.hasCause()) {
		return notice{}, fmt.Errorf("a notice of kind %d and %d bytes: %w", n.kind, size, wire.ErrMalformed)
	}
	if !n.kind.hasCause() {
		return n, nil
	}
	cause := make([]byte, size)
	if _, err := io.ReadFull(in, cause); err != nil {
		return notice{}, err
	}
	n.cause = DecodeError(cause)
	return n, nil
}
