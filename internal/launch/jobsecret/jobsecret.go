package jobsecret

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"io"
)

// Proof is an HMAC under the secret.
type Proof = [sha256.Size]byte

// Prove returns a proof over what has been said on a connection, which must have a nonce of the other end. Under TLS it also
// covers the session's keys, which is what authenticates the session.
func Prove(secret []byte, conn io.ReadWriter, said []byte) Proof {
	mac := hmac.New(sha256.New, secret)
	mac.Write(said)
	if secured, ok := conn.(*tls.Conn); ok {
		state := secured.ConnectionState()
		keys, _ := state.ExportKeyingMaterial("EXPORTER-varflow", nil, sha256.Size) // TLS 1.3 always can
		mac.Write(keys)
	}
	return Proof(mac.Sum(nil))
}

// TLS serves either end. It has a throwaway certificate that nobody checks, since the proofs identify the peer.
func TLS() (*tls.Config, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := new(x509.Certificate)
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	return &tls.Config{
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		InsecureSkipVerify:     true,
		MinVersion:             tls.VersionTLS13,
		SessionTicketsDisabled: true,
	}, err
}
