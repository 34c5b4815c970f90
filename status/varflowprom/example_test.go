package varflowprom_test

import (
	"context"
	"fmt"
	"log"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/status/varflowprom"
)

func ExampleNewCollector() {
	registry := prometheus.NewRegistry()
	registry.MustRegister(varflowprom.NewCollector())
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	e, err := engine.New(engine.Config{})
	if err != nil {
		log.Fatal(err)
	}
	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, family := range families {
		fmt.Println(family.GetName())
	}
	fmt.Println(e.Close(context.Background()))
	// Output:
	// varflow_ended_total
	// varflow_failed_total
	// varflow_pending
	// varflow_state
	// <nil>
}
