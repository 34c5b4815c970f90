package tcp

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/launch/jobsecret"
)

// The handshake has three messages of fixed size, so a stranger cannot make a rank allocate.
//
//	listener: greeting, with a nonce
//	dialer:   hello, with a nonce, and a proof over both
//	listener: a verdict, and a proof over all that
//
// A proof is an HMAC under the job's secret. The dialer goes first, so a stranger who connects learns nothing to test
// guesses against. Under TLS the proofs also cover the session's keys, which is what authenticates the session.
const (
	magic   = "varflow\x00"
	version = 3

	// handshakeTimeout frees a connection that says nothing.
	handshakeTimeout = 10 * time.Second
)

type greeting struct {
	Magic   [len(magic)]byte
	Version uint32
	Nonce   [16]byte
}

type hello struct {
	Greeting greeting
	Job      [sha256.Size]byte
	Size     uint32
	Conn     connID
}

// connID says which connection a dialer is making. A listener accepts each at most once.
type connID struct {
	Group   uint64
	Rank    uint32 // of the dialer, in that group
	Channel uint32
	// Listener is the rank that is dialed, since behind NAT its address may lead to another. It is 0 in a meeting.
	Listener uint32
}

type proof = [sha256.Size]byte

type verdict uint8

const (
	accepted verdict = iota
	refusedVersion
	refusedJob
	refusedSecret
	refusedDuplicate
	refusedSize
)

func (v verdict) Error() string {
	return cmp.Or(map[verdict]string{
		refusedVersion:   "it speaks another version of the protocol",
		refusedJob:       "it belongs to another job",
		refusedSize:      "it belongs to a job of another size",
		refusedSecret:    "it has another secret",
		refusedDuplicate: "it already has a rank of this number",
	}[v], "it is not a rank of varflow")
}

const refusedStranger verdict = math.MaxUint8

// credentials are what the ranks of a group and of its splits share.
type credentials struct {
	job    [sha256.Size]byte
	size   uint32
	secret []byte
	tls    *tls.Config
}

func newCredentials(n backend.Network, size int, group []byte) (*credentials, error) {
	c := &credentials{job: sha256.Sum256(fmt.Appendf(nil, "%q %x", n.ID, group)), size: uint32(size), secret: []byte(n.Secret)}
	if !n.TLS {
		return c, nil
	}
	if n.Secret == "" {
		return nil, errors.New("TLS needs the job's secret: set VARFLOW_SECRET")
	}
	var err error
	c.tls, err = jobsecret.TLS()
	return c, err
}

// renamed returns the credentials of a job whose name is this one's and suffix.
func (c *credentials) renamed(suffix string) *credentials {
	other := *c
	other.job = sha256.Sum256(fmt.Appendf(nil, "%x %s", c.job, suffix))
	return &other
}

func newGreeting() (g greeting) {
	copy(g.Magic[:], magic)
	g.Version = version
	rand.Read(g.Nonce[:])
	return g
}

func (g *greeting) check() verdict {
	switch {
	case string(g.Magic[:]) != magic:
		return refusedStranger
	case g.Version != version:
		return refusedVersion
	}
	return accepted
}

func (c *credentials) prove(conn io.ReadWriter, role string, g *greeting, h *hello) proof {
	said, _ := binary.Append([]byte(role), binary.LittleEndian, g) // Both have a fixed size.
	said, _ = binary.Append(said, binary.LittleEndian, h)
	return jobsecret.Prove(c.secret, conn, said)
}

type request struct {
	Hello hello
	Proof proof
}

type answer struct {
	Verdict verdict
	Proof   proof
}

// admit is the listener's side. claim is asked whether a dialer that has proved itself is expected.
func (c *credentials) admit(conn io.ReadWriter, claim func(connID) bool) error {
	g := newGreeting()
	var r request
	if err := binary.Write(conn, binary.LittleEndian, &g); err != nil {
		return err
	}
	if err := binary.Read(conn, binary.LittleEndian, &r); err != nil {
		return err
	}
	want := c.prove(conn, "dialer", &g, &r.Hello)
	a := answer{Verdict: r.Hello.Greeting.check()}
	switch {
	case a.Verdict != accepted:
	case r.Hello.Job != c.job:
		a.Verdict = refusedJob
	case r.Hello.Size != c.size:
		a.Verdict = refusedSize
	case !hmac.Equal(r.Proof[:], want[:]):
		a.Verdict = refusedSecret
	case !claim(r.Hello.Conn):
		a.Verdict = refusedDuplicate
	default:
		a.Proof = c.prove(conn, "listener", &g, &r.Hello)
		return binary.Write(conn, binary.LittleEndian, &a)
	}
	return errors.Join(a.Verdict, binary.Write(conn, binary.LittleEndian, &a))
}

// introduce is the dialer's side.
func (c *credentials) introduce(conn io.ReadWriter, id connID) error {
	var g greeting
	if err := g.read(conn); err != nil {
		return err
	}
	return c.answerGreeting(conn, &g, id)
}

func (g *greeting) read(conn io.Reader) error {
	if err := binary.Read(conn, binary.LittleEndian, g); err != nil {
		return err
	}
	if v := g.check(); v != accepted {
		return v
	}
	return nil
}

func (c *credentials) answerGreeting(conn io.ReadWriter, g *greeting, id connID) error {
	r := request{Hello: hello{newGreeting(), c.job, c.size, id}}
	r.Proof = c.prove(conn, "dialer", g, &r.Hello)
	var a answer
	if err := binary.Write(conn, binary.LittleEndian, &r); err != nil {
		return err
	}
	if err := binary.Read(conn, binary.LittleEndian, &a); err != nil {
		return err
	}
	if a.Verdict != accepted {
		return a.Verdict
	}
	if want := c.prove(conn, "listener", g, &r.Hello); !hmac.Equal(a.Proof[:], want[:]) {
		return refusedSecret
	}
	return nil
}
