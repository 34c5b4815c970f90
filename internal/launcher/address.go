package launcher

import "net"

// FreeAddress returns a port on loopback that was free a moment ago, as a meeting point.
func FreeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}
