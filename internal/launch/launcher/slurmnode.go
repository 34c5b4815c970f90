package launcher

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/varflow/varflow/internal/launch/meetplan"
)

const (
	// lookupTimeout keeps a name server that does not answer from delaying the start by much.
	lookupTimeout = 2 * time.Second
	// scontrolTimeout allows for a busy controller.
	scontrolTimeout = 20 * time.Second
)

// OtherHosts returns further addresses of the meeting's host. The name of a Slurm node need not be that of a host, and
// only the controller knows the difference. It is asked only if there is a sign of one, since all ranks would ask at once.
func (p Place) OtherHosts(ctx context.Context) ([]string, error) {
	if p.slurmNode == "" || p.Plan.Role == meetplan.Hub {
		return nil, nil
	}
	if isNamedAfterHost(p.ownSlurmNode) && resolves(ctx, p.slurmNode) {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, scontrolTimeout)
	defer cancel()
	description, err := exec.CommandContext(ctx, "scontrol", "show", "node", p.slurmNode).Output()
	if err != nil {
		return nil, fmt.Errorf("if the node %s is not named after its host, set VARFLOW_ADDR, since scontrol cannot tell its address: %w",
			p.slurmNode, err)
	}
	return nodeAddresses(p.slurmNode, string(description)), nil
}

func isNamedAfterHost(node string) bool {
	host, _ := os.Hostname() // A host without a name only costs a call of scontrol.
	host, _, _ = strings.Cut(host, ".")
	node, _, _ = strings.Cut(node, ".")
	return node == "" || node == host
}

func resolves(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	_, err := net.DefaultResolver.LookupHost(ctx, name)
	return err == nil
}

var nodeAddressPattern = regexp.MustCompile(`\bNodeAddr=([\w.:-]+)`)

// nodeAddresses reads what scontrol prints about a node. It returns nothing if the address is just the node's name.
func nodeAddresses(node, description string) []string {
	match := nodeAddressPattern.FindStringSubmatch(description)
	if match == nil || match[1] == node {
		return nil
	}
	return match[1:]
}
