package main

import "context"

func compareHorovod(ctx context.Context, o options) error {
	varflow, _ := o.driver("varflow")
	fused, _ := o.driver("fused")
	horovod, _ := o.driver("horovod")
	shortCycle, _ := o.driver("horovod_short_cycle")
	return compareCommands(ctx, o, "horovod", []command{
		{"varflow on shm", "fused", []string{varflow, "run", "-n", "2", "--backend", "shm", fused}},
		{"Horovod, with Python", "horovod", []string{horovod}},
		{"Horovod, with a cycle of 0.1 ms", "horovod_short_cycle", []string{shortCycle}},
	}, []column{
		{"one", "one tensor of 8 B"}, {"many", "200 of 4 KiB"}, {"grouped", "the same, grouped"}, {"large", "64 MiB"},
		{"plain", "64 MiB, plain Group"}, {"fused5000", "a name of 5,000"}, {"fused50000", "of 50,000"},
		{"unfused5000", "of 5,000, unfused"}, {"unfused50000", "of 50,000, unfused"},
	})
}
