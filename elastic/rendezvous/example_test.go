package rendezvous_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/varflow/varflow/elastic/rendezvous"
)

// Two processes propose a value for one key, and both learn that the first has won.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "job")
	if err != nil {
		log.Fatal(err)
	}
	for _, id := range []string{"a", "b"} {
		r, err := rendezvous.Open(ctx, dir, rendezvous.Config{ProcessID: id, PeerTimeout: 5 * time.Second})
		if err != nil {
			log.Fatal(err)
		}
		if err := r.Create(ctx, "leader", []byte(id)); err != nil {
			log.Fatal(err)
		}
		var leader []byte
		for leader == nil {
			changes, err := r.Watch(ctx)
			if err != nil {
				log.Fatal(err)
			}
			leader = changes.Keys["leader"]
		}
		fmt.Printf("%s follows %s\n", id, leader)
		if err := r.Close(); err != nil {
			log.Fatal(err)
		}
	}
	_ = os.RemoveAll(dir)
	// Output:
	// a follows a
	// b follows a
}
