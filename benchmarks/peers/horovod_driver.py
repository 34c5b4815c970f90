"""Horovod's all-reduce from PyTorch, in place, with the settings of its environment. ../fused is its twin."""

import time

import horovod.torch as hvd
import torch


def each_by_name(names, tensors):
    for handle in [hvd.allreduce_async_(tensor, name=name) for name, tensor in zip(names, tensors)]:
        hvd.synchronize(handle)


def grouped(names, tensors):
    hvd.grouped_allreduce_(tensors, name=names[0])


hvd.init()
torch.set_num_threads(1)
for case, reduce, count, elements, steps in [
    ("one", each_by_name, 1, 2, 250),
    ("many", each_by_name, 200, 1024, 50),
    ("grouped", grouped, 200, 1024, 50),
    ("large", each_by_name, 1, 16 << 20, 5),
]:
    names = [f"{case}{i}" for i in range(count)]
    tensors = [torch.full((elements,), float(hvd.rank())) for _ in names]
    for step in range(-steps // 5, steps):
        if step == 0:
            start = time.perf_counter()
        reduce(names, tensors)
    elapsed = time.perf_counter() - start
    if tensors[-1][-1] != (hvd.size() - 1) / 2:
        raise SystemExit(f"{case}: the average is wrong")
    if hvd.rank() == 0:
        print(case, f"{elapsed * 1e6 / steps:f}")
