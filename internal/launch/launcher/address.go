package launcher

import (
	"fmt"
	"hash/crc32"
	"net"
	"strconv"
	"strings"

	"github.com/varflow/varflow/internal/base/listening"
)

// DefaultPort is that of a meeting point that is given without one.
const DefaultPort = 29517

const loopback = "127.0.0.1"

// FreeAddress returns a port on loopback at which nothing listens, as a meeting point. It leaves a connection of that port
// in TIME_WAIT, so for a minute Linux gives the port only to a listener that asks for it by number.
func FreeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer func() { _ = listening.Close(listener) }()
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return "", err
	}
	defer func() { _ = client.Close() }()
	server, err := listener.Accept()
	if err != nil {
		return "", err
	}
	defer func() { _ = server.Close() }()
	// The end that shuts down first is the one that waits. After a mere Close, a forked child could keep this end open for longer.
	return listener.Addr().String(), server.(*net.TCPConn).CloseWrite()
}

// portOf gives jobs that share a host different ports, which lie below those that Linux hands out by itself.
func portOf(job string) int { return 20000 + int(crc32.ChecksumIEEE([]byte(job))%9000) }

// sparePortCount makes it very unlikely that all of a meeting's ports are taken. Each costs the guests some dialing.
const sparePortCount = 3

// meetAt sets a meeting point that nobody has reserved, with spare ports for when another program holds it.
func (p *Place) meetAt(host string, port int) {
	p.Address = net.JoinHostPort(host, strconv.Itoa(port))
	for i := range sparePortCount {
		p.Plan.SparePorts = append(p.Plan.SparePorts, portOf(fmt.Sprint(p.Job, " ", port, " ", i)))
	}
}

// withoutBrackets accepts an IPv6 address as it is written in a URL.
func withoutBrackets(host string) string { return strings.Trim(host, "[]") }
