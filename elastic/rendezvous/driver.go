package rendezvous

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/varflow/varflow/internal/launch/jobfolder"
	"github.com/varflow/varflow/internal/sched/recording"
)

// Driver is a kind of rendezvous.
type Driver struct {
	// Open connects to the rendezvous at a URL. While its server cannot be reached it waits, until ctx ends, which bounds
	// only the opening. It fails at once for what waiting cannot mend, such as a wrong password. Its errors show no password.
	//
	// It gets the scheme in lower case, and only a valid Config, valid keys and valid values.
	Open func(ctx context.Context, url string, cfg Config) (Rendezvous, error)
}

var (
	driversMu sync.Mutex
	drivers   = map[string]Driver{jobfolder.Scheme: {Open: openFolder}}

	validScheme = regexp.MustCompile(`^[a-z][a-z0-9+.-]*$`)
)

// Register makes a driver known to [Open] for the URLs that begin with "scheme://", in any case, usually from the init
// function of its package. It panics if the scheme is taken or is none that a URL can have, or if d has no Open.
func Register(scheme string, d Driver) {
	scheme = strings.ToLower(scheme)
	driversMu.Lock()
	defer driversMu.Unlock()
	if drivers[scheme].Open != nil || !validScheme.MatchString(scheme) || d.Open == nil {
		panic(fmt.Sprintf("rendezvous: cannot register %q: it needs a new scheme, without ://, and a driver with an Open", scheme))
	}
	drivers[scheme] = d
}

// Open connects to a rendezvous through the driver of its URL's scheme. A path, or a file: URL, is a folder, which Open
// makes if need be. It may be relative, or begin with ~/.
func Open(ctx context.Context, url string, cfg Config) (Rendezvous, error) {
	if err := recording.Forbid(ctx, "rendezvous.Open"); err != nil {
		return nil, err
	}
	if err := checkConfig(cfg); err != nil {
		return nil, err
	}
	url = strings.TrimSpace(url)
	scheme, _, err := jobfolder.Parse(url)
	if err != nil {
		return nil, fmt.Errorf("rendezvous: %w", err)
	}
	d, err := driverOf(scheme)
	if err != nil {
		return nil, err
	}
	if scheme != jobfolder.Scheme {
		url = scheme + url[len(scheme):]
	}
	r, err := d.Open(ctx, url, cfg)
	if err != nil {
		return nil, err
	}
	return checked{r}, nil
}

func driverOf(scheme string) (Driver, error) {
	driversMu.Lock()
	defer driversMu.Unlock()
	if d := drivers[scheme]; d.Open != nil {
		return d, nil
	}
	hint := ""
	if scheme == "etcd" || scheme == "etcds" {
		hint = `; for etcd, the program must import _ "github.com/varflow/varflow/elastic/etcd"`
	}
	known := strings.Join(slices.Sorted(maps.Keys(drivers)), ", ")
	return Driver{}, fmt.Errorf("rendezvous: unknown scheme %q: this program knows %s%s", scheme, known, hint)
}
