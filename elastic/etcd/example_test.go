package etcd_test

import (
	"context"
	"fmt"
	"time"

	_ "github.com/varflow/varflow/elastic/etcd"
	"github.com/varflow/varflow/elastic/rendezvous"
)

// The import is all that a program needs: elastic.Run then opens the URL in VARFLOW_RENDEZVOUS as this example does.
// A mistake in the URL is reported at once, and without the password.
func Example() {
	cfg := rendezvous.Config{ProcessID: "example", PeerTimeout: 5 * time.Second}
	_, err := rendezvous.Open(context.Background(), "etcds://trainer:hunter2@etcd1,etcd2,etcd3", cfg)
	fmt.Println(err)
	// Output: etcd: the URL is wrong: it has no path to name the job, as in etcd://HOST/jobs/42
}
