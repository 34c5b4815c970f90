package tcp

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// card is what a rank tells the others at the start.
type card struct {
	peerTimeout time.Duration
	// nonce makes the credentials of this family differ from those of any other in the job.
	nonce string
	// addresses may lead to the rank's listener. The first is the one that the rank knows as its own.
	addresses []string
}

func (c card) encode() []byte {
	return fmt.Appendf(nil, "%d %s %s", c.peerTimeout, c.nonce, strings.Join(c.addresses, " "))
}

func parseCard(data []byte) (card, error) {
	fields := strings.Fields(string(data))
	if len(fields) < 3 {
		return card{}, fmt.Errorf("it has %d fields: want at least 3", len(fields))
	}
	nanoseconds, err := strconv.ParseInt(fields[0], 10, 64)
	if err != nil {
		return card{}, err
	}
	return card{time.Duration(nanoseconds), fields[1], fields[2:]}, nil
}
