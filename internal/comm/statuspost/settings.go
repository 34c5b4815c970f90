package statuspost

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/varflow/varflow/internal/launch/setting"
)

// Folder returns the absolute path of the folder that a variable or a flag names, or "" if it names none.
func Folder(text string) (string, error) {
	text = strings.TrimSpace(text)
	on, err := setting.Bool(text)
	switch {
	case text == "" || (err == nil && !on):
		return "", nil
	case err == nil:
		return "", fmt.Errorf("want a folder, and not %q: if that is a folder's name, put ./ before it", text)
	}
	return filepath.Abs(text)
}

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
