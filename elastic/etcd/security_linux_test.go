package etcd_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/elastic/rendezvous"
)

// certificate is one with its key, in memory and in files.
type certificate struct {
	parsed        *x509.Certificate
	private       *ecdsa.PrivateKey
	file, keyFile string
}

// issue makes a certificate for some addresses. With no issuer it makes an authority.
func issue(t *testing.T, issuer *certificate, addresses ...string) *certificate {
	dir := t.TempDir()
	c := &certificate{
		private: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)),
		file:    filepath.Join(dir, "cert.pem"), keyFile: filepath.Join(dir, "key.pem"),
		parsed: &x509.Certificate{
			Subject: pkix.Name{CommonName: filepath.Base(dir)}, NotAfter: time.Now().Add(time.Hour),
			IsCA: issuer == nil, BasicConstraintsValid: true,
		},
	}
	for _, address := range addresses {
		c.parsed.IPAddresses = append(c.parsed.IPAddresses, must(net.ResolveTCPAddr("tcp", address)).IP)
	}
	if issuer == nil {
		issuer = c
	}
	der := must(x509.CreateCertificate(rand.Reader, c.parsed, issuer.parsed, &c.private.PublicKey, issuer.private))
	require.NoError(t, os.WriteFile(c.file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	der = must(x509.MarshalPKCS8PrivateKey(c.private))
	require.NoError(t, os.WriteFile(c.keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600))
	return c
}

func (c *certificate) query() string { return "&cert=" + c.file + "&key=" + c.keyFile }

// demandCertificates makes a server that is not running use TLS, with the clients of an authority.
func (s *server) demandCertificates(own, clients *certificate) {
	s.scheme = "https"
	s.flags = append(s.flags, "--cert-file="+own.file, "--key-file="+own.keyFile, "--client-cert-auth", "--trusted-ca-file="+clients.file)
}

func TestTLS(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	authority, other := issue(t, nil), issue(t, nil)
	own, client, stranger := issue(t, authority, s.address), issue(t, authority), issue(t, other)
	s.demandCertificates(own, authority)
	s.start()
	base := "etcds://" + s.address + "/job"
	trusting := base + "?cacert=" + authority.file

	a := open(t, trusting+client.query(), "a")
	a.create("key")
	alias := newRelay(t, freeAddress(t), s.address).address
	for url, want := range map[string]string{
		base + "?" + client.query():                                           "its certificate is not trusted",
		base + "?cacert=" + other.file + client.query():                       "unknown authority",
		"etcds://" + alias + "/job?cacert=" + authority.file + client.query(): "certificate is valid for",
		trusting:                    "it refuses this client: check cert and key",
		trusting + stranger.query(): "it refuses this client: check cert and key",
		trusting + "&cert=" + client.file + "&key=" + stranger.keyFile: "no certificate with its key",
		"etcd://me:hunter2@" + s.address + "/job":                      "it uses TLS: write etcds://",
	} {
		assert.ErrorContains(t, refusal(t, url), want, url)
	}

	// A certificate that has been replaced is used from the next connection on.
	s.kill()
	require.NoError(t, os.Rename(stranger.file, client.file))
	require.NoError(t, os.Rename(stranger.keyFile, client.keyFile))
	s.demandCertificates(own, other)
	s.start()
	a.create("after")
	a.awaitKey("after")
}

func TestTLSFilesFromTheEnvironment(t *testing.T) {
	s := newServer(t)
	authority := issue(t, nil)
	client := issue(t, authority)
	s.demandCertificates(issue(t, authority, s.address), authority)
	s.start()
	t.Setenv("VARFLOW_ETCD_CACERT", authority.file)
	t.Setenv("VARFLOW_ETCD_CERT", client.file)
	t.Setenv("VARFLOW_ETCD_KEY", client.keyFile)
	assert.Equal(t, rendezvous.Present, open(t, "etcds://"+s.address+"/job", "a").processes["a"])
}

func TestPasswords(t *testing.T) {
	t.Parallel()
	s := startServer(t, "--bcrypt-cost=4")
	s.demandPasswords()
	a := open(t, "etcd://trainer:hunter2@"+s.address+"/jobs/1", "a")
	a.create("key")
	a.awaitKey("key")
	require.NoError(t, a.Close())

	for url, want := range map[string]string{
		"etcd://trainer:hunter3@" + s.address + "/jobs/1": "the user or the password is wrong",
		"etcd://nobody:hunter2@" + s.address + "/jobs/1":  "the user or the password is wrong",
		"etcd://trainer:hunter2@" + s.address + "/other":  "needs a role that may read and write",
		s.url("/jobs/1"): "the server wants a user",
	} {
		assert.ErrorContains(t, refusal(t, url), want, url)
	}
}

func TestTokensThatExpire(t *testing.T) {
	t.Parallel()
	signer := issue(t, nil)
	key := filepath.Join(t.TempDir(), "key.pem")
	block := &pem.Block{Type: "EC PRIVATE KEY", Bytes: must(x509.MarshalECPrivateKey(signer.private))}
	require.NoError(t, os.WriteFile(key, pem.EncodeToMemory(block), 0o600))
	s := startServer(t, "--bcrypt-cost=4", "--auth-token=jwt,sign-method=ES256,ttl=1s,priv-key="+key)
	s.demandPasswords()
	link := newRelay(t, freeAddress(t), s.address)
	a := open(t, "etcd://trainer:hunter2@"+s.address+"/jobs/1", "a")
	// The lease of this one lasts, so only its watch has a reason to log in again.
	url := "etcd://trainer:hunter2@" + link.address + "/jobs/1"
	far := open(t, url, "far")
	lasting := &peer{must(rendezvous.Open(bounded(t), url, rendezvous.Config{ProcessID: "lasting", PeerTimeout: time.Hour})), t,
		map[string]string{}, map[string]rendezvous.Presence{}}

	link.cut()
	time.Sleep(2 * time.Second) // A token's end is counted in whole seconds, and nothing announces it.
	a.create("missed")
	a.await("far", rendezvous.Silent)
	link.mend()
	lasting.awaitKey("missed")
	far.awaitKey("missed")
	a.await("far", rendezvous.Present)
	require.NoError(t, lasting.Close())
	a.await("lasting", rendezvous.Gone)
}
