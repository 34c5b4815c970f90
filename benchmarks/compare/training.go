package main

import (
	"context"
	"slices"
)

func compareOptimizers(ctx context.Context, o options) error {
	fused, _ := o.driver("torch_fused")
	sides := append(oneThreadSides(o, "optimizers"), command{"PyTorch, fused", "torch_fused", []string{fused, "optimizers"}})
	return compareCommands(ctx, o, "optimizer", sides, []column{
		{"sgd-small", "SGD, 1 Mi"}, {"sgd-large", "SGD, 16 Mi"}, {"adam-small", "Adam, 1 Mi"}, {"adam-large", "Adam, 16 Mi"},
		{"adamw-small", "AdamW, 1 Mi"}, {"adamw-large", "AdamW, 16 Mi"},
	})
}

func compareProducts(ctx context.Context, o options) error {
	openBLAS, _ := o.driver("openblas")
	sides := append(oneThreadSides(o, "product"), command{"OpenBLAS", "openblas", []string{openBLAS}})
	return compareCommands(ctx, o, "product", sides, []column{{"product", "float32, 512 cubed"}})
}

func oneThreadSides(o options, part string) []command {
	step, _ := o.driver("step")
	torch, _ := o.driver("torch_step")
	return []command{{"varflow", "step", []string{step, part}}, {"PyTorch", "torch_step", []string{torch, part}}}
}

func compareMNIST(ctx context.Context, o options) error {
	step, _ := o.driver("step")
	varflow, _ := o.driver("varflow")
	mnist, _ := o.driver("mnist")
	torch, _ := o.driver("torch_ddp")
	launch := []string{step, "mnist", varflow, "run", "-n", "2", "--backend"}
	return compareCommands(ctx, o, "mnist", []command{
		{"varflow on shm", "mnist", slices.Concat(launch, []string{"shm", mnist})},
		{"varflow on tcp", "mnist", slices.Concat(launch, []string{"tcp", mnist})},
		{"PyTorch DDP on Gloo", "torch_ddp", []string{torch}},
	}, []column{{"mnist", "a step on 2 processes"}})
}
