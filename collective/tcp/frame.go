package tcp

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/varflow/varflow/collective/backend"
)

// A frame of a meeting is a kind, a length of four bytes, and that many bytes.
const (
	frameData    = iota
	frameWaiting // who is still absent, as text
	frameError   // an encoded error that ends the meeting

	maxFrameSize = max(backend.MaxSwapBytes, backend.MaxErrorBytes)
)

func appendFrame(b []byte, kind byte, payload []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(append(b, kind), uint32(len(payload))), payload...)
}

func readFrame(in io.Reader) (kind byte, payload []byte, err error) {
	var head [5]byte
	if _, err := io.ReadFull(in, head[:]); err != nil {
		return 0, nil, err
	}
	size := binary.LittleEndian.Uint32(head[1:])
	if head[0] > frameError || size > maxFrameSize {
		return 0, nil, fmt.Errorf("a frame of kind %d and %d bytes is refused", head[0], size)
	}
	payload = make([]byte, size)
	_, err = io.ReadFull(in, payload)
	return head[0], payload, err
}
