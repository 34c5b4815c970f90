package status_test

import (
	"context"
	"fmt"
	"log"
	"net/http"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/status"
)

func ExampleRead() {
	e, err := engine.New(engine.Config{})
	if err != nil {
		log.Fatal(err)
	}
	for _, s := range status.Read().Statuses {
		fmt.Println(s.Kind, s.State, s.Pending)
	}
	fmt.Println(e.Close(context.Background()), len(status.Read().Statuses))
	// Output:
	// engine open 0
	// <nil> 0
}

func ExampleHandler() {
	http.Handle("/debug/varflow", status.Handler()) // beside /debug/pprof/
	go func() { log.Print(http.ListenAndServe("localhost:6060", nil)) }()
}
