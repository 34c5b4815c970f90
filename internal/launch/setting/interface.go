package setting

import (
	"errors"
	"fmt"
	"net"
)

// Interface returns the IP address of a network interface, and prefers IPv4. It leaves an address, or "", as it is.
func Interface(name string) (string, error) {
	if name == "" || net.ParseIP(name) != nil {
		return name, nil
	}
	device, err := net.InterfaceByName(name)
	if err != nil {
		return "", fmt.Errorf("interface %q: %w: want one IP address or interface of this host in VARFLOW_INTERFACE", name, err)
	}
	addresses, err := device.Addrs()
	var best net.IP
	for _, address := range addresses {
		if n, ok := address.(*net.IPNet); ok && !n.IP.IsLinkLocalUnicast() && (best == nil || (best.To4() == nil && n.IP.To4() != nil)) {
			best = n.IP
		}
	}
	if best == nil {
		return "", errors.Join(fmt.Errorf("interface %q has no address", name), err)
	}
	return best.String(), nil
}
