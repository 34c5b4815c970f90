//go:build linux || darwin

package mpi

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"unsafe"

	"github.com/varflow/varflow/collective/backend"
)

// notice tells a rank that a group has been aborted, or that another rank has left it.
type notice struct {
	noticeHead
	cause error
}

type noticeHead struct {
	Group uint64
	From  int64 // the sender's rank in the group
	// Sent is the number of messages that a rank that leaves has sent to this one, or abortNotice.
	Sent int64
}

const abortNotice = -1

func (n *notice) encode() []byte {
	head, _ := binary.Append(nil, binary.LittleEndian, n.noticeHead)
	return append(head, backend.EncodeError(n.cause)...)
}

func parseNotice(data []byte) (n notice, err error) {
	size, err := binary.Decode(data, binary.LittleEndian, &n.noticeHead)
	n.cause = backend.DecodeError(data[size:])
	return n, err
}

type posting struct {
	request
	data []byte
}

// tell sends a notice to a rank of the world. It needs mu.
func (p *process) tell(rank int, n notice) {
	out := &posting{data: n.encode()}
	err := p.call(p.isend, uintptr(address(out.data)), uintptr(len(out.data)), p.bytes, uintptr(rank), 0, p.control,
		uintptr(unsafe.Pointer(&out.handle)))
	if err != nil {
		p.endJob(errors.Join(n.cause, err))
	}
	p.posting = append(p.posting, out)
}

func (p *process) finishNotices() (err error) {
	p.posting = slices.DeleteFunc(p.posting, func(out *posting) bool {
		err = cmp.Or(err, p.check(&out.request))
		return out.done != 0
	})
	return err
}

func (p *process) readNotices() error {
	for {
		data, found, err := p.receiveAny(p.control, 0)
		if !found {
			return err
		}
		n, err := parseNotice(data)
		if err != nil {
			return err
		}
		if g := p.groups[n.Group]; g != nil {
			g.hear(n)
		} else {
			p.early = append(p.early, n)
		}
	}
}
