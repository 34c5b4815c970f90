package tcp_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"sync"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/tcp"
)

// A program that learns its ranks in its own way, and not from a launcher's environment, does the work of collective.Init.
func ExampleMeet() {
	join := func(ctx context.Context, address string, job backend.Job) (_ *collective.Group, err error) {
		meeting, err := tcp.Meet(ctx, address, job)
		if err != nil {
			return nil, err
		}
		defer func() { meeting.Close(err) }()
		job.Swap, job.Host = meeting.Swap, meeting.Host()
		end, err := tcp.Open(ctx, job)
		if err != nil {
			return nil, err
		}
		return collective.New(end), nil
	}

	free, _ := net.Listen("tcp", "127.0.0.1:0")
	_ = free.Close()
	var ranks sync.WaitGroup
	for rank := range 2 {
		ranks.Go(func() {
			ctx := context.Background()
			g, err := join(ctx, free.Addr().String(), backend.Job{Rank: rank, Size: 2, Network: backend.Network{Secret: "long and random"}})
			if err != nil {
				log.Fatal(err)
			}
			defer g.Close()
			fmt.Println(g.Rank(), g.Barrier(ctx))
		})
	}
	ranks.Wait()
	// Unordered output:
	// 0 <nil>
	// 1 <nil>
}
