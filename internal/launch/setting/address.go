package setting

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/varflow/varflow/internal/launch/launcher"
)

var (
	errAddress = errors.New("want HOST:PORT, a host or a port, such as node1:4005, 10.0.0.1 or [::1]:4005")
	errPort    = errors.New("want HOST:PORT with a port from 1 to 65535, such as node1:4005")
	errScheme  = errors.New("want HOST:PORT, with no scheme but tcp://")
)

// MeetingPoint returns the HOST:PORT at which the ranks meet. That is configured if the program has set it, or else
// VARFLOW_ADDR, or else fromLauncher, which may be "".
func MeetingPoint(configured, fromLauncher string) (string, error) {
	source, text := "Config.Addr", configured
	if strings.TrimSpace(text) == "" {
		source, text = "VARFLOW_ADDR", os.Getenv("VARFLOW_ADDR")
	}
	if strings.TrimSpace(text) == "" {
		return fromLauncher, nil
	}
	launcherHost, _, _ := net.SplitHostPort(fromLauncher) // with no meeting point there is no host
	address, err := parseAddress(text, cmp.Or(launcherHost, "127.0.0.1"))
	if err != nil {
		return "", fmt.Errorf("%s is %q: %w", source, text, err)
	}
	return address, nil
}

var (
	portAlone     = regexp.MustCompile(`^\d+$`)
	hostSpacePort = regexp.MustCompile(`^(\S*[^\s:])\s+(\d+)$`)
	hostName      = regexp.MustCompile(`^[\pL\pN_.-]*$`)
	mistypedIPv4  = regexp.MustCompile(`^[\d.]+$`)
	ipZone        = regexp.MustCompile(`^[\w.-]*$`)
)

// parseAddress returns HOST:PORT. A port alone is on defaultHost. The host of ":PORT" stays empty, which is loopback.
func parseAddress(text, defaultHost string) (string, error) {
	text = strings.TrimSpace(text)
	if scheme, rest, ok := strings.Cut(text, "://"); ok {
		if !strings.EqualFold(scheme, "tcp") {
			return "", errScheme
		}
		text = strings.TrimSuffix(rest, "/")
	}
	host, portText := splitAddress(text, defaultHost)
	if text == "" || !isHost(host) {
		return "", errAddress
	}
	port, err := net.LookupPort("tcp", portText)
	if err != nil || port == 0 {
		return "", errPort
	}
	return net.JoinHostPort(host, strconv.Itoa(port)), nil
}

func splitAddress(text, defaultHost string) (host, port string) {
	if portAlone.MatchString(text) {
		return defaultHost, text
	}
	if match := hostSpacePort.FindStringSubmatch(text); match != nil {
		return strings.Trim(match[1], "[]"), match[2]
	}
	if host, port, err := net.SplitHostPort(text); err == nil {
		return strings.TrimSpace(host), strings.TrimSpace(port)
	}
	return strings.Trim(text, "[]"), strconv.Itoa(launcher.DefaultPort)
}

// isHost asks no resolver, since rank 0's name may resolve late. It only refuses what could never resolve, for which the
// ranks would otherwise wait until their time is up.
func isHost(host string) bool {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ipZone.MatchString(ip.Zone())
	}
	return hostName.MatchString(host) && !mistypedIPv4.MatchString(host)
}
