package statuspost

import (
	"crypto/hmac"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/varflow/varflow/internal/launch/jobsecret"
)

// magic ends in the version of the protocol.
var magic = [16]byte([]byte("varflow status 1"))

type (
	greeting struct{ Magic, Nonce [16]byte }

	question struct {
		Nonce [16]byte
		Proof jobsecret.Proof
	}

	verdict struct {
		Accepted bool
		Proof    jobsecret.Proof
	}
)

var (
	errRefused  = errors.New("it has another secret, or another process has its port")
	errStranger = errors.New("another program has its port")
)

// credentials are what both ends must have.
type credentials struct{ postID, secret string }

func (c credentials) prove(conn io.ReadWriter, role string, g *greeting, q *question) jobsecret.Proof {
	return jobsecret.Prove([]byte(c.secret), conn, slices.Concat(g.Magic[:], []byte(role), g.Nonce[:], q.Nonce[:], []byte(c.postID)))
}

// admit is the process's side. The asker proves itself first, so a stranger learns nothing to test guesses against.
func (c credentials) admit(conn io.ReadWriter) error {
	g := greeting{Magic: magic}
	rand.Read(g.Nonce[:])
	if err := binary.Write(conn, binary.LittleEndian, &g); err != nil {
		return err
	}
	var q question
	if err := binary.Read(conn, binary.LittleEndian, &q); err != nil {
		return err
	}
	if want := c.prove(conn, "asker", &g, &q); !hmac.Equal(q.Proof[:], want[:]) {
		return errors.Join(errRefused, binary.Write(conn, binary.LittleEndian, &verdict{}))
	}
	return binary.Write(conn, binary.LittleEndian, &verdict{Accepted: true, Proof: c.prove(conn, "process", &g, &q)})
}

// introduce is the asker's side.
func (c credentials) introduce(conn io.ReadWriter) error {
	var g greeting
	if err := binary.Read(conn, binary.LittleEndian, &g); err != nil {
		return err
	}
	if g.Magic != magic {
		return errStranger
	}
	var q question
	rand.Read(q.Nonce[:])
	q.Proof = c.prove(conn, "asker", &g, &q)
	if err := binary.Write(conn, binary.LittleEndian, &q); err != nil {
		return err
	}
	var v verdict
	if err := binary.Read(conn, binary.LittleEndian, &v); err != nil {
		return err
	}
	if !v.Accepted {
		return errRefused
	}
	if want := c.prove(conn, "process", &g, &q); !hmac.Equal(v.Proof[:], want[:]) {
		return errStranger
	}
	return nil
}
