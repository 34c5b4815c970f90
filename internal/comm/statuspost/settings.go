package statuspost

import (
	"net/netip"
	"os"
	"strings"

	"github.com/varflow/varflow/internal/launch/setting"
)

const loopback = "127.0.0.1"

// settings say where a process listens, and whom it answers. They come only from variables, since an engine may start before
// the program has a collective.Config, and since the asker has none.
type settings struct {
	host   string // "" for all of its addresses
	secret string
	tls    bool
}

func readSettings() (s settings, err error) {
	s.secret = os.Getenv("VARFLOW_SECRET")
	if err := setting.Fill(&s.tls, "VARFLOW_TLS", setting.Bool); err != nil {
		return s, err
	}
	if s.secret == "" || meetsOnLoopback() {
		s.host = loopback
		return s, nil
	}
	s.host, err = setting.Interface(strings.TrimSpace(os.Getenv("VARFLOW_INTERFACE")))
	return s, err
}

// meetsOnLoopback tells whether the job is sure to be on one host, as one of varflow run is unless it is elastic.
func meetsOnLoopback() bool {
	address, err := netip.ParseAddrPort(os.Getenv("VARFLOW_ADDR"))
	return err == nil && address.Addr().IsLoopback() && os.Getenv("VARFLOW_RENDEZVOUS") == ""
}
